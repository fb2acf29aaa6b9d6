ALTER TABLE ow_steps RENAME COLUMN twin TO call_hash;
ALTER TABLE ow_steps RENAME COLUMN told TO caller_answered;
ALTER TABLE ow_steps RENAME COLUMN seen_at TO outcome_seen_at;
ALTER TABLE ow_steps RENAME COLUMN warned TO repeat_notice_given;
ALTER TABLE ow_steps RENAME COLUMN asked TO stopped_call_hash;
ALTER TABLE ow_steps RENAME COLUMN alert TO may_mislead_since;
ALTER TABLE ow_steps RENAME COLUMN doubted TO doubt_attempt;
ALTER TABLE ow_steps RENAME COLUMN landed TO confirmed_attempt;
ALTER TABLE ow_steps RENAME COLUMN looks TO lookup_count;
ALTER TABLE ow_steps RENAME COLUMN blocked TO waiting_for_limit;
ALTER TABLE ow_steps RENAME COLUMN unbilled TO from_outbox;
ALTER TABLE ow_steps RENAME COLUMN queued TO outlives_caller;
ALTER TABLE ow_steps RENAME COLUMN queue TO inbox;
ALTER TABLE ow_steps RENAME COLUMN contract TO contract_version;
ALTER TABLE ow_steps RENAME COLUMN unsent TO unsent_attempts;
ALTER TABLE ow_steps RENAME COLUMN closed TO dismissed;
ALTER TABLE ow_steps RENAME COLUMN slots TO holds_slots;
ALTER TABLE ow_steps RENAME COLUMN hold_until TO blocks_repeats_until;

-- How each MCP task ended. Format 1 kept these among the questions.
CREATE TABLE ow_task_results (step {key}, body TEXT NOT NULL);
INSERT INTO ow_task_results SELECT step, answer FROM ow_questions WHERE substr(token, 1, 5) = 'task:';
DELETE FROM ow_questions WHERE substr(token, 1, 5) = 'task:';
