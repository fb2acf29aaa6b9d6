BEGIN TRANSACTION;
CREATE TABLE ow_budgets (name TEXT PRIMARY KEY, body TEXT NOT NULL, until DOUBLE PRECISION NOT NULL);
INSERT INTO "ow_budgets" VALUES('((''desk'', ''desk'', ''create_ticket''), '''', None, 86400) requests','[[[1798873950.915908,2]],1.9999884386305455]',1.79904675091590809821e+09);
INSERT INTO "ow_budgets" VALUES('((''desk'', ''desk'', ''create_ticket''), '''', None, 86400)','[[[1798873950.9405348,4]],3.999975538640111]',1.79904675094053483012e+09);
CREATE TABLE ow_contracts (version TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "ow_contracts" VALUES('5fa97580ff87','{"contract":{"send_key":{"argument":"reference"},"external_id":"result.id","outcomes":[{"when":"text == ''403''","outcome":"permission_denied"}],"approval":{"when":"args.title in [''planned'', ''approved'']"},"rate_limit":{"per_day":100}},"mode":"write","repeat":"replay_if_latest","recovery":"person","approval":{"when":"args.title in [''planned'', ''approved'']"},"approval_expires":172800.0,"approval_via":["client","cli","console"],"realm":"","repeat_window":600.0,"max_concurrent_retries":8,"limits":null,"runs":null,"webhooks":{}}');
CREATE TABLE ow_events (
    step BIGINT NOT NULL,
    number BIGINT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (step, number)
) WITHOUT ROWID;
INSERT INTO "ow_events" VALUES(1,1,1.79887395090591907498e+09,'tool_policy_decision','planned','{"decision":"approval_required","row":4}');
INSERT INTO "ow_events" VALUES(1,2,1.79887395090591907498e+09,'approval_requested','planned','{"approval_id":"xdegs7vntkew-1","why":"args.title in [''planned'', ''approved'']","requested_fields_hash":"5779a30925c298bdc7f3129af46bcdf3","contract":"5fa97580ff87","expires":1799046750.905919}');
INSERT INTO "ow_events" VALUES(1,4,1.7988739509615533352e+09,'approval_granted','approved','{"requested_fields_hash":"5779a30925c298bdc7f3129af46bcdf3","contract":"5fa97580ff87","approval_id":"xdegs7vntkew-1","by":"pat","via":"cli"}');
INSERT INTO "ow_events" VALUES(2,1,1.79887395091590809826e+09,'tool_policy_decision','planned','{"decision":"approval_required","row":4}');
INSERT INTO "ow_events" VALUES(2,2,1.79887395091590809826e+09,'approval_requested','planned','{"approval_id":"gm79dwzb029a-1","why":"args.title in [''planned'', ''approved'']","requested_fields_hash":"b64a23d452ef9f4e7b930a9b384767f3","contract":"5fa97580ff87","expires":1799046750.915908}');
INSERT INTO "ow_events" VALUES(3,1,1.7988739509194002151e+09,'tool_policy_decision','approved','{"decision":"allow","row":4}');
INSERT INTO "ow_events" VALUES(3,2,1.7988739509194002151e+09,'step_dispatched','dispatched','{"attempt":1,"process":"c7f978584332"}');
INSERT INTO "ow_events" VALUES(3,3,1.79887395092620229726e+09,'tool_execution','confirmed','{"reason":"answered","external_id":"63855167738","attempt":1,"outcome":"success"}');
INSERT INTO "ow_events" VALUES(4,1,1.79887395092857503889e+09,'tool_policy_decision','approved','{"decision":"allow","row":4}');
INSERT INTO "ow_events" VALUES(4,2,1.79887395092857503889e+09,'step_dispatched','dispatched','{"attempt":1,"process":"c7f978584332"}');
INSERT INTO "ow_events" VALUES(4,3,1.79887395093135523792e+09,'tool_execution','dispatched','{"attempt":1,"outcome":"permission_denied","detail":"403"}');
INSERT INTO "ow_events" VALUES(4,4,1.79887395093135523792e+09,'step_failed','failed','{"reason":"permission_denied","detail":"403"}');
INSERT INTO "ow_events" VALUES(5,1,1.79887395093434333806e+09,'tool_policy_decision','approved','{"decision":"allow","row":4}');
INSERT INTO "ow_events" VALUES(5,2,1.79887395093434333806e+09,'step_dispatched','dispatched','{"attempt":1,"process":"c7f978584332"}');
INSERT INTO "ow_events" VALUES(5,3,1.79887395093780636792e+09,'tool_execution','dispatched','{"attempt":1,"outcome":"side_effect_unknown","detail":"502 Bad Gateway"}');
INSERT INTO "ow_events" VALUES(5,4,1.79887395093780636792e+09,'reconciliation_started','needs_reconciliation','{"reason":"unknown","doubt":"grave","lookup_key":"qcderxcg80897wawcfcsfrke"}');
INSERT INTO "ow_events" VALUES(5,5,1.79887395093780636792e+09,'recovery_approval_requested','needs_reconciliation','{"idempotency_key":"qcderxcg80897wawcfcsfrke","recovery_options":["attach","retry","stop","follow_up"]}');
INSERT INTO "ow_events" VALUES(6,1,1.79887395094053483012e+09,'tool_policy_decision','approved','{"decision":"allow","row":4}');
INSERT INTO "ow_events" VALUES(6,2,1.79887395094053483012e+09,'step_dispatched','dispatched','{"attempt":1,"process":"c7f978584332"}');
INSERT INTO "ow_events" VALUES(6,3,1.79887395095111584666e+09,'caller_left','dispatched','{}');
CREATE TABLE ow_intents (step INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "ow_intents" VALUES(1,'{"arguments":{"title":"approved","reference":"xdegs7vntkewxg6yawmp8r2p"},"target":"helpdesk"}');
INSERT INTO "ow_intents" VALUES(2,'{"arguments":{"title":"planned","reference":"gm79dwzb029a5kb28n7z7vkr"},"target":"helpdesk"}');
INSERT INTO "ow_intents" VALUES(3,'{"arguments":{"title":"confirmed","amount":1152921504606846977,"body":"naïve ✓","reference":"pjxxpfb8vc5w9nqhgvz3b62v"},"target":"helpdesk"}');
INSERT INTO "ow_intents" VALUES(4,'{"arguments":{"title":"failed","reference":"7wjfw2g1frjkfg017tja01bn"},"target":"helpdesk"}');
INSERT INTO "ow_intents" VALUES(5,'{"arguments":{"title":"needs_reconciliation","reference":"qcderxcg80897wawcfcsfrke"},"target":"helpdesk"}');
INSERT INTO "ow_intents" VALUES(6,'{"arguments":{"title":"dispatched","reference":"9zfdhy6zx7jesbbzsbwx0e97"},"target":"helpdesk"}');
CREATE TABLE ow_keys (name TEXT PRIMARY KEY, step BIGINT NOT NULL) WITHOUT ROWID;
INSERT INTO "ow_keys" VALUES('83c4f96748f80b46c687ea24a6e7265f',1);
INSERT INTO "ow_keys" VALUES('9259778be1265795045678b2c93fe532',2);
INSERT INTO "ow_keys" VALUES('554da3b1538fe7b5ae9b6583adb5c43f',3);
INSERT INTO "ow_keys" VALUES('cd15b3388108a10d8e94ea516a918775',4);
INSERT INTO "ow_keys" VALUES('ffaedd5605eb212d6cbcac392be8f656',5);
INSERT INTO "ow_keys" VALUES('5e0a825edba1d28b6d92d178759b8e11',6);
CREATE TABLE ow_logins (id TEXT PRIMARY KEY, body TEXT NOT NULL, until DOUBLE PRECISION NOT NULL);
CREATE TABLE ow_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "ow_meta" VALUES('format','1');
CREATE TABLE ow_outbox (
    seq INTEGER PRIMARY KEY,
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
CREATE TABLE ow_pauses (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    tenant TEXT NOT NULL,
    operator TEXT NOT NULL,
    note TEXT,
    at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (kind, name, tenant)
);
CREATE TABLE ow_processes (
    id TEXT PRIMARY KEY,
    heard DOUBLE PRECISION NOT NULL,
    lease DOUBLE PRECISION NOT NULL DEFAULT 0
);
INSERT INTO "ow_processes" VALUES('c7f978584332',1.79887395082156014442e+09,0.0);
CREATE TABLE ow_questions (
    token TEXT PRIMARY KEY,
    step BIGINT NOT NULL,
    approval TEXT,
    requests TEXT NOT NULL,
    answer TEXT
);
CREATE TABLE ow_readings (step INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE ow_results (step INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "ow_results" VALUES(3,'{"result":{"content":[{"type":"text","text":"{\"title\": \"confirmed\", \"amount\": 1152921504606846977, \"body\": \"na\\u00efve \\u2713\", \"reference\": \"pjxxpfb8vc5w9nqhgvz3b62v\", \"tool\": \"create_ticket\", \"id\": 63855167738}"}]}}');
INSERT INTO "ow_results" VALUES(4,'{"result":{"content":[{"type":"text","text":"403"}],"isError":true}}');
INSERT INTO "ow_results" VALUES(5,'{"result":{"content":[{"type":"text","text":"502 Bad Gateway"}],"isError":true}}');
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
CREATE TABLE ow_slots (
    name TEXT NOT NULL,
    holder TEXT NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, holder)
) WITHOUT ROWID;
CREATE TABLE ow_steps (
    seq INTEGER PRIMARY KEY,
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
INSERT INTO "ow_steps" VALUES(1,'xdegs7vntkew','xdegs7vntkewxg6yawmp8r2p','approved','desk','desk','create_ticket','cb6383575960c870','local','agent',NULL,NULL,'medium','5fa97580ff87','person','77dbf605aed4e1b976642b0d2dbe7217',NULL,'5779a30925c298bdc7f3129af46bcdf3',NULL,0.0,NULL,0,0,'approved',NULL,NULL,NULL,0,0,NULL,0,0,NULL,0,NULL,0,1.79887395090591907498e+09,1.7988739509615533352e+09,4,NULL,NULL,NULL,'send',1.7988739509615533352e+09,NULL,0,NULL,NULL,0,0,0,NULL,'',1,NULL,0,NULL,NULL,'xdegs7vntkew-1',NULL,'pat','cli','5779a30925c298bdc7f3129af46bcdf3',1.79904675090591907498e+09,1,NULL,NULL);
INSERT INTO "ow_steps" VALUES(2,'gm79dwzb029a','gm79dwzb029a5kb28n7z7vkr','planned','desk','desk','create_ticket','cb6383575960c870','local','agent',NULL,NULL,'medium','5fa97580ff87','person','5bac89cf337f6be9af4a2e1789c358cc',NULL,'b64a23d452ef9f4e7b930a9b384767f3',NULL,0.0,NULL,0,0,'planned',NULL,'args.title in [''planned'', ''approved'']',NULL,0,0,NULL,0,0,NULL,0,NULL,0,1.79887395091590809826e+09,1.79887395091590809826e+09,3,NULL,NULL,NULL,'expire',1.79904675091590809821e+09,NULL,0,NULL,NULL,0,0,0,NULL,'',1,NULL,0,NULL,NULL,'gm79dwzb029a-1',NULL,NULL,NULL,NULL,1.79904675091590809821e+09,1,NULL,'approval');
INSERT INTO "ow_steps" VALUES(3,'pjxxpfb8vc5w','pjxxpfb8vc5w9nqhgvz3b62v','confirmed','desk','desk','create_ticket','cb6383575960c870','local','agent',NULL,NULL,'medium','5fa97580ff87','person','857d4610b25588da247f7431083a72fb',NULL,'bcc6861e16d754183372a763e4214e04',NULL,0.0,NULL,0,0,'confirmed','answered',NULL,'success',1,0,NULL,0,1,'63855167738',0,NULL,0,1.7988739509194002151e+09,1.79887395092620229726e+09,3,1.7988739509194002151e+09,NULL,NULL,NULL,NULL,NULL,1,1.79887395591940021507e+09,NULL,0,0,0,NULL,'',1,1.79887395092620229726e+09,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL);
INSERT INTO "ow_steps" VALUES(4,'7wjfw2g1frjk','7wjfw2g1frjkfg017tja01bn','failed','desk','desk','create_ticket','cb6383575960c870','local','agent',NULL,NULL,'medium','5fa97580ff87','person','ab8d693edb322373f3525a38f05078da',NULL,'5e4901826d24917583da514826f60975',NULL,0.0,NULL,0,0,'failed','permission_denied','403','permission_denied',1,0,NULL,0,0,NULL,0,NULL,0,1.79887395092857503889e+09,1.79887395093135523792e+09,5,1.79887395092857503889e+09,NULL,NULL,NULL,NULL,NULL,1,1.79887395592857503886e+09,NULL,0,0,0,NULL,'',1,1.79887395093275475506e+09,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL);
INSERT INTO "ow_steps" VALUES(5,'qcderxcg8089','qcderxcg80897wawcfcsfrke','needs_reconciliation','desk','desk','create_ticket','cb6383575960c870','local','agent',NULL,NULL,'medium','5fa97580ff87','person','e159071c6b7d14d5190c57b283508aac',NULL,'dae12bd4627e7e5f9b3338819352e0d8',NULL,0.0,NULL,0,0,'needs_reconciliation','unknown','502 Bad Gateway','side_effect_unknown',1,0,'grave',1,0,NULL,0,NULL,0,1.79887395093434333806e+09,1.79887395093780636792e+09,6,1.79887395093434333806e+09,NULL,NULL,NULL,NULL,NULL,1,1.79887395593434333803e+09,1.79887395093780636792e+09,0,0,0,NULL,'',1,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1.79887395093780636792e+09,'person');
INSERT INTO "ow_steps" VALUES(6,'9zfdhy6zx7je','9zfdhy6zx7jesbbzsbwx0e97','dispatched','desk','desk','create_ticket','cb6383575960c870','local','agent',NULL,NULL,'medium','5fa97580ff87','person','9f3bf8189b6a05247149282f5374daf8',NULL,'df8071d959d959f646c0428b2d867315',NULL,0.0,NULL,0,0,'dispatched',NULL,NULL,NULL,1,0,NULL,0,0,NULL,0,NULL,0,1.79887395094053483012e+09,1.79887395094053483012e+09,3,1.79887395094053483012e+09,NULL,NULL,'time_out',1.79887455294053483006e+09,'c7f978584332',1,1.79887395594053483009e+09,NULL,0,0,0,NULL,'',0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1.79887395094053483012e+09,NULL);
CREATE TABLE ow_tallies (
    hour BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (hour, tenant, name)
) WITHOUT ROWID;
INSERT INTO "ow_tallies" VALUES(499687,'local','confirmed',1);
INSERT INTO "ow_tallies" VALUES(499687,'local','doubted',1);
INSERT INTO "ow_tallies" VALUES(499687,'local','failed',1);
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
CREATE INDEX ow_steps_twin ON ow_steps (twin, seq);
CREATE INDEX ow_steps_principal ON ow_steps (principal, seq);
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
CREATE INDEX ow_keys_step ON ow_keys (step);
CREATE INDEX ow_questions_step ON ow_questions (step);
CREATE INDEX ow_slots_holder ON ow_slots (holder);
CREATE UNIQUE INDEX ow_runs_submission ON ow_runs (realm, tenant, submission_id) WHERE submission_id IS NOT NULL;
CREATE INDEX ow_runs_root ON ow_runs (root);
CREATE INDEX ow_runs_created ON ow_runs (created) WHERE parent IS NULL;
CREATE INDEX ow_runs_branches ON ow_runs (realm, tenant) WHERE stopped IS NULL AND parent IS NOT NULL;
CREATE INDEX ow_outbox_due ON ow_outbox (address, due) WHERE due IS NOT NULL;
CREATE INDEX ow_outbox_dead ON ow_outbox (seq) WHERE state = 'dead';
COMMIT;
