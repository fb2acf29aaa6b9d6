-- Format 2. See 0001.sql for the conventions.
--
-- A proxy of the first release may still be running while this script runs. It reads the format only when it starts,
-- so the script itself has to stop it. Two things follow for any statement that is added here:
--
-- * That proxy reads ow_runs and ow_budgets before it reads a step. If a column of theirs is renamed or dropped, it
--   reports the missing column, and not the message below.
-- * Applications with the first release's `enqueue` go on inserting into ow_outbox. Keep its columns, and give any new
--   one a default.

-- The steps move to a new table name, and the old name becomes a view that cannot be read. The old proxy looks at the
-- steps before it sends anything, and fails there with a message that says to restart it. The view is built on an empty
-- table with the old columns, so that the old queries get as far as that message.
CREATE TABLE ow_steps_v1 AS SELECT * FROM ow_steps WHERE 1 = 0;
ALTER TABLE ow_steps RENAME TO ow_steps_v2;
CREATE VIEW ow_steps AS SELECT * FROM ow_steps_v1 LIMIT {fail_with_restart_message};

-- Plainer names for a step's columns. The class Step says what each one means. Renaming rewrites no rows.
ALTER TABLE ow_steps_v2 RENAME COLUMN twin TO call_hash;
ALTER TABLE ow_steps_v2 RENAME COLUMN told TO caller_answered;
ALTER TABLE ow_steps_v2 RENAME COLUMN seen_at TO outcome_seen_at;
ALTER TABLE ow_steps_v2 RENAME COLUMN warned TO repeat_notice_given;
ALTER TABLE ow_steps_v2 RENAME COLUMN asked TO stopped_calls;
ALTER TABLE ow_steps_v2 RENAME COLUMN alert TO may_mislead_since;
ALTER TABLE ow_steps_v2 RENAME COLUMN doubted TO doubt_attempt;
ALTER TABLE ow_steps_v2 RENAME COLUMN landed TO confirmed_attempt;
ALTER TABLE ow_steps_v2 RENAME COLUMN looks TO lookup_count;
ALTER TABLE ow_steps_v2 RENAME COLUMN blocked TO waiting_for_limit;
ALTER TABLE ow_steps_v2 RENAME COLUMN unbilled TO from_outbox;
ALTER TABLE ow_steps_v2 RENAME COLUMN queued TO outlives_caller;
ALTER TABLE ow_steps_v2 RENAME COLUMN queue TO inbox;
ALTER TABLE ow_steps_v2 RENAME COLUMN contract TO contract_version;
ALTER TABLE ow_steps_v2 RENAME COLUMN unsent TO unsent_attempts;
ALTER TABLE ow_steps_v2 RENAME COLUMN closed TO dismissed;
ALTER TABLE ow_steps_v2 RENAME COLUMN slots TO holds_slots;
ALTER TABLE ow_steps_v2 RENAME COLUMN hold_until TO blocks_repeats_until;

-- These indexes follow their columns' names. SQLite cannot rename an index, but these are partial, and small to build
-- again. ow_steps_twin, on call_hash, has an entry for every step, so it keeps its name.
DROP INDEX ow_steps_alert;
DROP INDEX ow_steps_queue;
CREATE INDEX ow_steps_inbox ON ow_steps_v2 (inbox, seq, tenant) WHERE inbox IS NOT NULL;
DROP INDEX ow_steps_blocked;
CREATE INDEX ow_steps_waiting_for_limit ON ow_steps_v2 (waiting_for_limit, seq) WHERE waiting_for_limit IS NOT NULL;

-- How each MCP task ended. Format 1 kept these among the questions.
CREATE TABLE ow_task_results (step {key}, body TEXT NOT NULL);
INSERT INTO ow_task_results SELECT step, answer FROM ow_questions WHERE substr(token, 1, 5) = 'task:';
DELETE FROM ow_questions WHERE substr(token, 1, 5) = 'task:';

-- What the repeat rules go by. The first release treated every write as one that creates.
ALTER TABLE ow_steps_v2 ADD COLUMN kind TEXT NOT NULL DEFAULT 'create';
ALTER TABLE ow_steps_v2 ADD COLUMN only_adds INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN outline BIGINT;
ALTER TABLE ow_steps_v2 ADD COLUMN on_purpose INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN answer_may_be_lost INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN rewording_cleared INTEGER NOT NULL DEFAULT 0;
-- With the outline in this index, a caller's latest steps can be searched for it without reading their rows.
DROP INDEX ow_steps_principal;
CREATE INDEX ow_steps_principal ON ow_steps_v2 (principal, seq, outline);
CREATE INDEX ow_steps_doubt_outline ON ow_steps_v2 (outline) WHERE doubt IS NOT NULL;

-- Calls that were only observed.
ALTER TABLE ow_steps_v2 ADD COLUMN observed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN would_have TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN redelivered INTEGER NOT NULL DEFAULT 0;

-- Calls that were turned away. `name`, `principal_hour` and `caller` are hashes. See tables/refusals.py.
CREATE TABLE ow_refusals (
    seq {serial},
    name TEXT NOT NULL UNIQUE,
    principal_hour TEXT NOT NULL,
    caller TEXT NOT NULL,
    namespace TEXT NOT NULL,
    tenant TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    latest DOUBLE PRECISION NOT NULL,
    times BIGINT NOT NULL DEFAULT 1,
    body TEXT NOT NULL
);
CREATE INDEX ow_refusals_principal_hour ON ow_refusals (principal_hour, caller);

CREATE TABLE ow_clients (name TEXT PRIMARY KEY, until DOUBLE PRECISION NOT NULL);

-- How long each proxy wants the steps of its namespaces kept. See tables/keeps.py.
CREATE TABLE ow_keeps (
    namespace TEXT NOT NULL,
    process TEXT NOT NULL,
    proxy TEXT NOT NULL,
    keep DOUBLE PRECISION NOT NULL,
    repeat_window DOUBLE PRECISION NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    renewed DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (namespace, process)
) {clustered};

-- The payloads that are longer than `payloads.LARGE`, so that pruning finds them without reading the others.
CREATE TABLE ow_large_payloads (step BIGINT NOT NULL, place TEXT NOT NULL, PRIMARY KEY (step, place)) {clustered};
INSERT INTO ow_large_payloads SELECT step, 'ow_intents' FROM ow_intents WHERE length(body) > 4096;
INSERT INTO ow_large_payloads SELECT step, 'ow_results' FROM ow_results WHERE length(body) > 4096;
INSERT INTO ow_large_payloads SELECT step, 'ow_readings' FROM ow_readings WHERE length(body) > 4096;

-- The finished steps that must be examined again for secrets to erase, and when.
CREATE TABLE ow_erasures (step {key}, due DOUBLE PRECISION NOT NULL);
CREATE INDEX ow_erasures_due ON ow_erasures (due);
-- Format 1 kept the arguments of delivered messages. They are dropped in the background, from this row downwards.
INSERT INTO ow_meta SELECT 'outbox_has_arguments_up_to', '' || seq FROM ow_outbox ORDER BY seq DESC LIMIT 1;

-- See the class Step for these two.
ALTER TABLE ow_steps_v2 ADD COLUMN postponed_attempts INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN old_sender TEXT;
UPDATE ow_steps_v2 SET old_sender = owner WHERE open = 1 AND state = 'dispatched';

-- Where a step may be sent, and what the running proxies can reach. See tables/targets.py.
ALTER TABLE ow_steps_v2 ADD COLUMN asked_of TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN launch TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN offered_route TEXT;
CREATE TABLE ow_targets (
    route TEXT PRIMARY KEY,
    namespace TEXT NOT NULL,
    server TEXT NOT NULL,
    tenant TEXT,
    words TEXT NOT NULL,
    checksums TEXT NOT NULL,
    namespace_is_derived INTEGER NOT NULL,
    seen DOUBLE PRECISION NOT NULL
);
CREATE TABLE ow_served (
    process TEXT NOT NULL,
    route TEXT NOT NULL,
    launch TEXT,
    is_up INTEGER NOT NULL,
    PRIMARY KEY (route, process)
);

-- Whom a principal was acting for, and in which conversation. Steps and runs of format 1 name neither.
ALTER TABLE ow_steps_v2 ADD COLUMN end_user TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN conversation TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN submission TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN session TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN has_jwt INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_runs ADD COLUMN end_user TEXT;
ALTER TABLE ow_runs ADD COLUMN conversation TEXT;
-- These do for a conversation or an end user what ow_steps_principal does for a principal. No step is in both.
CREATE INDEX ow_steps_conversation ON ow_steps_v2 (conversation, seq, outline) WHERE conversation IS NOT NULL;
-- The last column is always NULL. Without it, SQLite would read each row to check that.
CREATE INDEX ow_steps_end_user ON ow_steps_v2 (end_user, seq, outline, conversation)
    WHERE end_user IS NOT NULL AND conversation IS NULL;
-- This replaces ow_steps_alert. With it, a call reads none of the doubts of its principal's other conversations.
CREATE INDEX ow_steps_may_mislead
    ON ow_steps_v2 (principal, tool, COALESCE(conversation, end_user, ''), may_mislead_since)
    WHERE may_mislead_since IS NOT NULL;

-- A step's cost and its approvals. The class Step says what each column means.
ALTER TABLE ow_steps_v2 ADD COLUMN roles TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN cost_by TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN cost_charges TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN cost_returned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN approval_needs TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN approval_signoffs TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN pending_resend TEXT;

-- A token that only reads the metrics page.
ALTER TABLE ow_tokens ADD COLUMN metrics INTEGER NOT NULL DEFAULT 0;

-- The metrics for each tool. See tables/tool_totals.py.
CREATE TABLE ow_tool_totals (
    tenant TEXT NOT NULL,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    state TEXT NOT NULL,
    bucket INTEGER NOT NULL,
    steps BIGINT NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, server, tool, state, bucket)
) {clustered};

-- The sessions of HTTP clients, and their messages on the way from one replica to another. See tables/sessions.py.
CREATE TABLE ow_sessions (id TEXT PRIMARY KEY, owner TEXT NOT NULL, body TEXT NOT NULL, until DOUBLE PRECISION NOT NULL);
CREATE INDEX ow_sessions_owner ON ow_sessions (owner, until);
CREATE TABLE ow_session_messages (
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session, id)
);

-- The figures that count each step. See policy/figures.py and tables/tallies.py.
ALTER TABLE ow_tallies ADD COLUMN retracted BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ow_steps_v2 ADD COLUMN repeat_marks TEXT;
ALTER TABLE ow_steps_v2 ADD COLUMN figures TEXT;
-- Steps of format 1 get their figures here, less those about repeats, which cannot be told any more.
UPDATE ow_steps_v2 SET figures = TRIM(
    CASE WHEN state = 'failed' THEN ' failed' ELSE '' END
    || CASE WHEN state = 'failed' AND reason IN ('denied', 'withdrawn', 'replaced') THEN ' declined' ELSE '' END
    || CASE WHEN state != 'confirmed' AND outcome != 'success' THEN ' errored' ELSE '' END
    || CASE WHEN doubt IS NOT NULL THEN ' in_doubt' ELSE '' END
    || CASE WHEN doubt_attempt > 0 THEN ' doubted' ELSE '' END
    || CASE WHEN doubt_attempt > 0 AND state IN ('confirmed', 'failed')
        THEN ' settled_by_' || COALESCE(decided_by, 'proxy') ELSE '' END
    || CASE WHEN duplicates > 0 THEN ' duplicates'
        WHEN state = 'confirmed' AND doubt_attempt > 0 AND doubt_attempt < attempts THEN ' resent' ELSE '' END
    || CASE WHEN doubt_attempt = 0 AND attempts < 2 AND COALESCE(outcome, '') != 'retryable_failure' THEN ''
        WHEN decided_by = 'person' OR inbox IN ('person', 'duplicate') THEN ' needed_a_person'
        WHEN state NOT IN ('confirmed', 'failed') THEN ' recovering'
        WHEN state = 'failed' OR (reason = 'undone' AND outcome = 'partial_side_effect') THEN ' not_recovered'
        ELSE ' recovered_by_' || COALESCE(decided_by, 'proxy') END
) WHERE state = 'failed' OR doubt_attempt > 0 OR duplicates > 0 OR attempts > 1 OR outcome != 'success';
CREATE INDEX ow_steps_figures ON ow_steps_v2 (seq, figures, created) WHERE figures IS NOT NULL;
-- Format 1 has tallies of the other figures already.
INSERT INTO ow_tallies (hour, tenant, name, amount)
SELECT CAST(created AS BIGINT) / 3600, tenant, names.column1, COUNT(*) FROM ow_steps_v2 JOIN (VALUES
    ('declined'), ('errored'), ('in_doubt'), ('resent'), ('needed_a_person'), ('recovering'), ('not_recovered'),
    ('recovered_by_proxy'), ('recovered_by_agent')
) AS names ON figures || ' ' LIKE '%' || names.column1 || ' %' WHERE figures IS NOT NULL GROUP BY 1, 2, 3;

-- Why a process cannot reach a server, for a console that runs elsewhere.
ALTER TABLE ow_served ADD COLUMN problem TEXT;
-- The names of a server's tools, by which that console tells a pause of an idle tool from a misspelt one.
ALTER TABLE ow_served ADD COLUMN tools TEXT NOT NULL DEFAULT '[]';

-- The search index. It starts empty, and is filled in the background. See tables/steps/words.py.
{create_words_table};
{create_words_index};
CREATE TABLE ow_indexed (start {key}, stop BIGINT NOT NULL);
ALTER TABLE ow_steps_v2 ADD COLUMN unindexed_version BIGINT;
CREATE INDEX ow_steps_unindexed ON ow_steps_v2 (seq) WHERE unindexed_version IS NOT NULL;

-- Finds the same write from another caller, for whoever is asked to approve it. Most steps have no entry.
ALTER TABLE ow_steps_v2 ADD COLUMN keyless_hash TEXT;
CREATE INDEX ow_steps_approval_arguments ON ow_steps_v2 ((COALESCE(keyless_hash, args_hash)))
    WHERE approval IS NOT NULL;
