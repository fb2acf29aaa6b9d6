-- Words in braces are types that each driver spells its own way. JSON is kept as text, flags as 0 or 1, and times as
-- seconds since 1970. Tables begin with ow_ so that an application can share the database.

CREATE TABLE ow_steps (
    seq {serial},
    id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    caller_key TEXT,
    namespace TEXT NOT NULL DEFAULT '',
    server TEXT NOT NULL DEFAULT '',
    tool TEXT NOT NULL DEFAULT '',
    route TEXT NOT NULL DEFAULT '',
    tenant TEXT NOT NULL DEFAULT '',
    principal TEXT NOT NULL DEFAULT '',
    run TEXT,
    root TEXT,
    risk TEXT NOT NULL DEFAULT 'medium',
    contract TEXT NOT NULL,
    recovery TEXT NOT NULL DEFAULT 'agent',
    twin TEXT NOT NULL,
    identity TEXT,
    args_hash TEXT NOT NULL,
    resource TEXT,
    cost DOUBLE PRECISION NOT NULL DEFAULT 0,
    undoes TEXT,
    queued INTEGER NOT NULL DEFAULT 0,
    unbilled INTEGER NOT NULL DEFAULT 0,
    state TEXT NOT NULL DEFAULT 'planned',
    reason TEXT,
    detail TEXT,
    outcome TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    unsent INTEGER NOT NULL DEFAULT 0,
    doubt TEXT,
    doubted INTEGER NOT NULL DEFAULT 0,
    landed INTEGER NOT NULL DEFAULT 0,
    external_id TEXT,
    duplicates INTEGER NOT NULL DEFAULT 0,
    decided_by TEXT,
    closed INTEGER NOT NULL DEFAULT 0,
    created DOUBLE PRECISION NOT NULL DEFAULT 0,
    changed DOUBLE PRECISION NOT NULL DEFAULT 0,
    version BIGINT NOT NULL DEFAULT 0,
    first_sent DOUBLE PRECISION,
    expires DOUBLE PRECISION,
    hold_until DOUBLE PRECISION,
    task TEXT,
    due DOUBLE PRECISION,
    owner TEXT,
    fence BIGINT NOT NULL DEFAULT 0,
    send_by DOUBLE PRECISION,
    settle_from DOUBLE PRECISION,
    looks INTEGER NOT NULL DEFAULT 0,
    escalated INTEGER NOT NULL DEFAULT 0,
    slots INTEGER NOT NULL DEFAULT 0,
    blocked TEXT,
    waiters TEXT NOT NULL DEFAULT '',
    told INTEGER NOT NULL DEFAULT 0,
    seen_at DOUBLE PRECISION,
    warned INTEGER NOT NULL DEFAULT 0,
    asked TEXT,
    question TEXT,
    approval TEXT,
    role TEXT,
    approver TEXT,
    approved_via TEXT,
    approved_hash TEXT,
    approval_expires DOUBLE PRECISION,
    open INTEGER NOT NULL DEFAULT 0,
    alert DOUBLE PRECISION,
    queue TEXT
);
CREATE INDEX ow_steps_twin ON ow_steps (twin, seq);
CREATE INDEX ow_steps_principal ON ow_steps (principal, seq);
-- The rest are partial, so that a finished step costs them nothing.
CREATE INDEX ow_steps_open ON ow_steps (twin, seq) WHERE open = 1;
CREATE INDEX ow_steps_due ON ow_steps (route, due) WHERE due IS NOT NULL;
CREATE INDEX ow_steps_alert ON ow_steps (principal, tool, alert) WHERE alert IS NOT NULL;
CREATE INDEX ow_steps_queue ON ow_steps (queue, seq, tenant) WHERE queue IS NOT NULL;
CREATE INDEX ow_steps_identity ON ow_steps (identity, seq) WHERE identity IS NOT NULL;
CREATE INDEX ow_steps_blocked ON ow_steps (blocked, seq) WHERE blocked IS NOT NULL;
CREATE INDEX ow_steps_root ON ow_steps (root, twin) WHERE root IS NOT NULL;
CREATE INDEX ow_steps_undoes ON ow_steps (undoes) WHERE undoes IS NOT NULL;
CREATE INDEX ow_steps_doubt ON ow_steps (tenant, queue, created) WHERE doubt IS NOT NULL;
CREATE INDEX ow_steps_caller_key ON ow_steps (caller_key) WHERE caller_key IS NOT NULL;
CREATE INDEX ow_steps_external ON ow_steps (external_id) WHERE external_id IS NOT NULL;

-- Bulky values stand apart from the row that is updated.
CREATE TABLE ow_intents (step {key}, body TEXT NOT NULL);
CREATE TABLE ow_results (step {key}, body TEXT NOT NULL);
CREATE TABLE ow_readings (step {key}, body TEXT NOT NULL);

-- Attempts, approvals and evidence are events.
CREATE TABLE ow_events (
    step BIGINT NOT NULL,
    number BIGINT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (step, number)
) {clustered};

CREATE TABLE ow_keys (name TEXT PRIMARY KEY, step BIGINT NOT NULL) {clustered};
CREATE INDEX ow_keys_step ON ow_keys (step);

CREATE TABLE ow_contracts (version TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE ow_questions (
    token TEXT PRIMARY KEY,
    step BIGINT NOT NULL,
    approval TEXT,
    requests TEXT NOT NULL,
    answer TEXT
);
CREATE INDEX ow_questions_step ON ow_questions (step);

-- On Postgres, a process is taken for dead `lease` seconds after it was last heard.
CREATE TABLE ow_processes (
    id TEXT PRIMARY KEY,
    heard DOUBLE PRECISION NOT NULL,
    lease DOUBLE PRECISION NOT NULL DEFAULT 0
);

CREATE TABLE ow_budgets (name TEXT PRIMARY KEY, body TEXT NOT NULL, until DOUBLE PRECISION NOT NULL);

CREATE TABLE ow_slots (
    name TEXT NOT NULL,
    holder TEXT NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, holder)
) {clustered};
CREATE INDEX ow_slots_holder ON ow_slots (holder);

CREATE TABLE ow_pauses (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    tenant TEXT NOT NULL,
    operator TEXT NOT NULL,
    note TEXT,
    at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (kind, name, tenant)
);

CREATE TABLE ow_runs (
    id TEXT PRIMARY KEY,
    root TEXT NOT NULL DEFAULT '',
    parent TEXT,
    depth INTEGER NOT NULL DEFAULT 0,
    realm TEXT NOT NULL DEFAULT '',
    tenant TEXT NOT NULL DEFAULT '',
    principal TEXT NOT NULL DEFAULT '',
    limits TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL DEFAULT 0,
    active DOUBLE PRECISION NOT NULL DEFAULT 0,
    version BIGINT NOT NULL DEFAULT 0,
    submission_id TEXT,
    deliveries INTEGER NOT NULL DEFAULT 1,
    agent_instance_id TEXT,
    scheduled_wakeup_id TEXT,
    resumable_stream_id TEXT,
    stopped TEXT,
    detail TEXT,
    result TEXT,
    calls BIGINT NOT NULL DEFAULT 0,
    writes BIGINT NOT NULL DEFAULT 0,
    cost DOUBLE PRECISION NOT NULL DEFAULT 0,
    subagents INTEGER NOT NULL DEFAULT 0,
    token_budget BIGINT,
    tokens_reserved BIGINT NOT NULL DEFAULT 0,
    tokens_used BIGINT NOT NULL DEFAULT 0,
    step TEXT,
    task TEXT,
    delegation_reason TEXT,
    stop_condition TEXT,
    tools TEXT,
    resources TEXT
);
CREATE UNIQUE INDEX ow_runs_submission ON ow_runs (realm, tenant, submission_id) WHERE submission_id IS NOT NULL;
CREATE INDEX ow_runs_root ON ow_runs (root);
CREATE INDEX ow_runs_created ON ow_runs (created) WHERE parent IS NULL;
CREATE INDEX ow_runs_branches ON ow_runs (realm, tenant) WHERE stopped IS NULL AND parent IS NOT NULL;

CREATE TABLE ow_outbox (
    seq {serial},
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    address TEXT NOT NULL,
    tenant TEXT NOT NULL DEFAULT '',
    step TEXT,
    body TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending',
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    owner TEXT,
    created DOUBLE PRECISION NOT NULL DEFAULT 0,
    due DOUBLE PRECISION
);
CREATE INDEX ow_outbox_due ON ow_outbox (address, due) WHERE due IS NOT NULL;
CREATE INDEX ow_outbox_dead ON ow_outbox (seq) WHERE state = 'dead';

CREATE TABLE ow_tallies (
    hour BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (hour, tenant, name)
) {clustered};

CREATE TABLE ow_tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    roles TEXT NOT NULL,
    operator INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION,
    revoked DOUBLE PRECISION
);

CREATE TABLE ow_logins (id TEXT PRIMARY KEY, body TEXT NOT NULL, until DOUBLE PRECISION NOT NULL);
