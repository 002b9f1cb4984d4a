"""The schema, as an append-only list of migrations. Never edit one that has been released: add another."""

from tallygate.accounting import timestamps
from tallygate.accounting.database import rollup_migration
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.errors import UserError

_CALLS = """
CREATE TABLE calls (
    seq {serial},
    id {text} NOT NULL UNIQUE, started_at {text} NOT NULL, kind {text} NOT NULL, api {text} NOT NULL, endpoint {text},
    upstream {text}, provider {text}, request_model {text}, model {text}, service_tier {text}, response_id {text},
    stream {int} NOT NULL, status {int}, outcome {text} NOT NULL, error_code {text}, finish_reason {text},
    flags {json} NOT NULL,
    prompt_tokens {int}, completion_tokens {int}, total_tokens {int},
    cache_read_tokens {int}, cache_write_tokens {int}, reasoning_tokens {int},
    tool_calls {int} NOT NULL, tool_names {json} NOT NULL, native_usage {json}, usage_source {text} NOT NULL,
    extra_units {json}, other_models {json}, billable {int} NOT NULL, provider_charge {money}, provider_currency {text},
    cost {money}, currency {text}, cost_source {text}, cost_lines {json} NOT NULL, price_version {text},
    cache_savings {money}, first_token_at {text}, completed_at {text}, ttft_ms {real}, duration_ms {real},
    context_window {int}, counted_prompt_tokens {int}, trimmed {json},
    "user" {text}, session {text}, "key" {text}, tags {json} NOT NULL, prompt_hash {text},
    trace_id {text}, span_id {text}, parent_call_id {text}, run_id {text}, sample_probability {real},
    forced {int} NOT NULL,
    cost_micros {int}, cost_picos {int}, savings_micros {int}, savings_picos {int}
);
CREATE INDEX calls_by_time ON calls (started_at);
CREATE INDEX calls_sampled ON calls (started_at) WHERE substr(started_at, 26, 1) = '0';
CREATE INDEX calls_by_response ON calls (response_id) WHERE api = 'responses';
CREATE TABLE transcripts (call_id {text} PRIMARY KEY, started_at {text} NOT NULL, transcript {json} NOT NULL);
CREATE INDEX transcripts_by_time ON transcripts (started_at);
CREATE TABLE _settlements (
    upstream {text}, response_id {text}, seen_at {text} NOT NULL, result {json} NOT NULL,
    PRIMARY KEY (upstream, response_id)
)
"""

_SCORES = """
CREATE TABLE _jobs (call_id {text} PRIMARY KEY, due_at {text} NOT NULL, attempts {int} NOT NULL DEFAULT 0);
CREATE INDEX _jobs_by_due ON _jobs (due_at);
CREATE TABLE scores (
    call_id {text}, evaluator {text}, evaluator_version {text}, verdict {text} NOT NULL, score {real},
    feedback {text} NOT NULL, reason {text}, judge_model {text}, context_source {text}, metadata {json} NOT NULL,
    created_at {text} NOT NULL,
    PRIMARY KEY (call_id, evaluator, evaluator_version)
);
CREATE INDEX scores_by_time ON scores (created_at);
CREATE TABLE labels (
    call_id {text}, evaluator {text}, label {text} NOT NULL, labelled_at {text} NOT NULL,
    PRIMARY KEY (call_id, evaluator)
)
"""

_RUNS = """
CREATE TABLE runs (
    id {text} PRIMARY KEY, started_at {text} NOT NULL, setup {json} NOT NULL, status {text}, report {json}
);
CREATE TABLE run_attempts (
    run_id {text}, case_id {text}, repeat {int}, verdict {text} NOT NULL, attempt {json} NOT NULL,
    PRIMARY KEY (run_id, case_id, repeat)
)
"""

_ROLLUP = """
CREATE TABLE %s (
    started_at {text}, kind {text}, upstream {text}, provider {text}, model {text}, "key" {text}, currency {text}%s,
    calls {int}, prompt_tokens {int}, completion_tokens {int}, total_tokens {int},
    cache_read_tokens {int}, cache_write_tokens {int}, reasoning_tokens {int},
    cost_micros {int}, cost_picos {int}, savings_micros {int}, savings_picos {int},
    estimated_calls {int}, estimated_micros {int}, estimated_picos {int},
    unpriced_calls {int}, no_price_calls {int}, failed_calls {int}, rejected_calls {int},
    digest {text}, PRIMARY KEY (started_at, digest)
) {clustered}
"""
# Each table, with the column that it has beyond the shared ones.
_ROLLUPS = ";".join(
    [
        _ROLLUP % ("_days", ""),
        _ROLLUP % ("_quarters", ""),
        _ROLLUP % ("_tag_days", ', "tags" {text}'),
        _ROLLUP % ("_tag_quarters", ', "tags" {text}'),
        _ROLLUP % ("_user_days", ', "user" {text}'),
        _ROLLUP % ("_prompt_days", ', "prompt_hash" {text}'),
    ]
)

_ACCESS = """
CREATE TABLE keys (
    name {text} PRIMARY KEY, hash {text} NOT NULL UNIQUE, models {json} NOT NULL, tags {json} NOT NULL,
    admin {int} NOT NULL, created_at {text} NOT NULL, expires_at {text}, revoked_at {text}
);
CREATE TABLE _cap_scopes (scope {text} PRIMARY KEY);
CREATE TABLE _cap_spend (
    scope {text}, period {text}, who {text}, currency {text}, micros {int} NOT NULL, picos {int} NOT NULL,
    PRIMARY KEY (scope, period, who, currency)
) {clustered};
CREATE TABLE _cap_holds (
    call_id {text}, scope {text}, period {text}, who {text}, currency {text}, amount {money}, reserved {money},
    PRIMARY KEY (call_id, scope, currency)
) {clustered};
CREATE INDEX _cap_holds_by_account ON _cap_holds (scope, period, who)
"""

_LEFT_OUT = """
ALTER TABLE calls ADD COLUMN terms {json};
ALTER TABLE calls ADD COLUMN left_out {json};
ALTER TABLE calls ADD COLUMN provider_request_id {text};
ALTER TABLE calls ADD COLUMN error_message {text};
CREATE INDEX calls_not_wholly_priced ON calls (started_at) WHERE cost IS NULL OR left_out IS NOT NULL
"""

_HOMES = """
CREATE TABLE _homes (id {text} PRIMARY KEY, upstream {text} NOT NULL) {clustered};
INSERT INTO _homes
SELECT response_id, upstream FROM calls WHERE seq IN (
    SELECT MAX(seq) FROM calls
    WHERE api = 'other' AND outcome = 'ok' AND substr(endpoint, 1, 5) = 'POST '
        AND response_id IS NOT NULL AND upstream IS NOT NULL
    GROUP BY response_id
)
"""

_ATTEMPTS = """
ALTER TABLE calls ADD COLUMN request_id {text};
ALTER TABLE calls ADD COLUMN attempt {int} DEFAULT 1;
CREATE INDEX calls_later_attempts ON calls (request_id) WHERE attempt > 1
"""

_ALERTS = """
CREATE TABLE _alerts (
    id {text} PRIMARY KEY, rule {text} NOT NULL, subject {text} NOT NULL, since {text} NOT NULL, ended_at {text},
    alert {json} NOT NULL
);
CREATE UNIQUE INDEX _alerts_firing ON _alerts (rule, subject) WHERE ended_at IS NULL;
CREATE TABLE _alert_turns (
    rule {text} PRIMARY KEY, taken_at {text} NOT NULL, lapses_at {text} NOT NULL, changed_at {text} NOT NULL
);
CREATE TABLE _alert_messages (
    webhook {text}, alert_id {text}, state {text}, queued_at {text} NOT NULL, due_at {text} NOT NULL,
    failures {int} NOT NULL DEFAULT 0, refusals {int} NOT NULL DEFAULT 0, fault {text},
    PRIMARY KEY (webhook, alert_id, state)
);
CREATE TABLE _alert_processes (
    process {text} PRIMARY KEY, place {text} NOT NULL, troubles {json} NOT NULL, lapses_at {text} NOT NULL
)
"""

_RATE_NEWS = """
CREATE TABLE _rate_news (number {int} PRIMARY KEY, sender {text} NOT NULL, counts {json} NOT NULL)
"""

_FORGOTTEN = """
CREATE TABLE _forgotten (
    given_at {text}, field {text} NOT NULL, salt {text}, digest {text} NOT NULL, tags {json} NOT NULL,
    PRIMARY KEY (given_at, salt)
) {clustered}
"""

_CACHE_HITS = ";".join(
    f"ALTER TABLE {table} ADD COLUMN cache_hit_calls {{int}} DEFAULT 0"
    for table in ("_days", "_quarters", "_tag_days", "_tag_quarters", "_user_days", "_prompt_days")
)

_TASK_COLUMN = """
ALTER TABLE calls ADD COLUMN task {text};
CREATE INDEX calls_by_task ON calls (task) WHERE task IS NOT NULL
"""

_TASKS = """
CREATE TABLE _task_links (
    n {serial}, request_id {text} NOT NULL UNIQUE, ended_at {text}, reply {int}, context {int}, alias {int},
    setting {int}, quotes_itself {int}, task {text}, is_named {int}, parent {text}, fit {int}, followers {int},
    is_taken {int}, tools {text}
);
CREATE INDEX _task_links_by_reply ON _task_links (reply);
CREATE INDEX _task_links_by_alias ON _task_links (alias) WHERE alias IS NOT NULL;
CREATE INDEX _task_links_by_parent ON _task_links (parent) WHERE parent IS NOT NULL;
CREATE TABLE _task_waits (n {serial}, request_id {text} NOT NULL, reply {int} NOT NULL, context {int} NOT NULL);
CREATE INDEX _task_waits_by_reply ON _task_waits (reply, request_id);
CREATE TABLE _tasks (
    task {text} PRIMARY KEY, calls {int}, cost_micros {int}, cost_picos {int}, unpriced_calls {int}, loop_calls {int},
    first_call {text}, started_at {text}, last_started_at {text}, currency {text}, last_currency {text}
) {clustered};
CREATE TABLE _dearest (stretch {text} PRIMARY KEY, worth {real} NOT NULL) {clustered};
INSERT INTO _dearest
SELECT substr(started_at, 1, 15), COALESCE(MAX(cost_micros + cost_picos / CAST(1000000 AS DOUBLE PRECISION)), 0)
FROM calls GROUP BY 1
"""

_PEAKS = """
CREATE TABLE _peaks (
    minute {text} PRIMARY KEY, cost {real} NOT NULL, duration {real} NOT NULL, ttft {real} NOT NULL
) {clustered};
INSERT INTO _peaks
SELECT substr(started_at, 1, 16), COALESCE(MAX(cost_micros + cost_picos / CAST(1000000 AS DOUBLE PRECISION)), -1),
    COALESCE(MAX(duration_ms), -1), COALESCE(MAX(ttft_ms), -1)
FROM calls GROUP BY 1
"""

_SHAPES = """
ALTER TABLE calls ADD COLUMN prompt_version {text};
ALTER TABLE calls ADD COLUMN prompt_shape {text};
CREATE INDEX calls_examined ON calls (started_at) WHERE prompt_shape IS NOT NULL;
CREATE INDEX calls_wasteful ON calls (started_at) WHERE (
    finish_reason IN ('length', 'max_tokens', 'max_output_tokens', 'MAX_TOKENS', 'model_context_window_exceeded')
    OR outcome IN ('client_abort', 'timeout') OR CAST(flags AS TEXT) LIKE '%"loop"%'
);
CREATE TABLE _toolsets (id {text} PRIMARY KEY, sizes {json} NOT NULL)
"""

_RECONCILIATIONS = """
CREATE TABLE _reconciliations (upstreams {text} PRIMARY KEY, made_at {text} NOT NULL, result {json} NOT NULL)
"""

_BATCHES = """
ALTER TABLE calls ADD COLUMN batch_id {text};
CREATE TABLE _batches (id {text} PRIMARY KEY, call_id {text}, state {json});
CREATE TABLE _batch_files (id {text} PRIMARY KEY, uploaded_to {text}, manifest {json}, batch_id {text}, is_read {int});
CREATE TABLE _batch_lines (
    batch {text}, mark {text}, call_id {text} NOT NULL, is_imported {int} NOT NULL, PRIMARY KEY (batch, mark)
) {clustered};
CREATE INDEX _batch_lines_by_mark ON _batch_lines (mark);
CREATE TABLE _polls (
    upstream {text}, id {text}, endpoint {text} NOT NULL, started_at {text} NOT NULL, scope {json} NOT NULL,
    due_at {text} NOT NULL, PRIMARY KEY (upstream, id)
);
CREATE INDEX _polls_by_due ON _polls (upstream, due_at);
INSERT INTO _batches (id, call_id)
SELECT response_id, MAX(id) FROM calls
WHERE cost IS NULL AND endpoint IN ('POST /batches', 'POST /messages/batches') AND response_id IS NOT NULL
GROUP BY response_id;
INSERT INTO _polls
SELECT upstream, response_id, MAX(endpoint), MAX(started_at), '{{"type":"Scope"}}', '' FROM calls
WHERE cost IS NULL AND outcome = 'pending' AND upstream IS NOT NULL AND response_id IS NOT NULL AND endpoint IS NOT NULL
GROUP BY upstream, response_id
""" + "".join(
    f";ALTER TABLE {table} ADD COLUMN {name} {{int}} DEFAULT 0"
    for table in ("_days", "_quarters", "_tag_days", "_tag_quarters", "_user_days", "_prompt_days")
    for name in ("batch_lines", "failed_batch_lines")
)

_VIEWERS = """
ALTER TABLE keys ADD COLUMN views {json};
CREATE TABLE _sign_ins (hash {text} PRIMARY KEY, key_hash {text} NOT NULL, ends_at {text} NOT NULL)
"""

_GONE_WRONG = """
CREATE INDEX calls_gone_wrong ON calls (started_at) WHERE outcome IN ('upstream_error', 'timeout', 'rejected')
"""

# A label of format 1 names no question. It belongs to the score that its reviewer was shown: the newest at the time.
_REVIEWS = """
CREATE TABLE reviews (
    call_id {text}, evaluator {text}, evaluator_version {text}, reviewer {text}, label {text} NOT NULL,
    labelled_at {text} NOT NULL, PRIMARY KEY (call_id, evaluator, evaluator_version, reviewer)
);
CREATE TABLE _questions (
    evaluator {text}, evaluator_version {text}, question {text} NOT NULL, wording {text} NOT NULL,
    PRIMARY KEY (evaluator, evaluator_version)
);
INSERT INTO reviews
SELECT call_id, evaluator, COALESCE(
    (
        SELECT evaluator_version FROM scores
        WHERE scores.call_id = labels.call_id AND scores.evaluator = labels.evaluator AND created_at <= labelled_at
        ORDER BY created_at DESC LIMIT 1
    ),
    (
        SELECT evaluator_version FROM scores
        WHERE scores.call_id = labels.call_id AND scores.evaluator = labels.evaluator ORDER BY created_at LIMIT 1
    ),
    ''
), '', label, labelled_at FROM labels
"""

_JOB_SETBACKS = """
CREATE TABLE _job_setbacks (
    call_id {text}, evaluator {text}, judge_model {text}, error {text}, seen_at {text} NOT NULL,
    PRIMARY KEY (call_id, evaluator)
)
"""

_ARCHIVES = """
CREATE TABLE _archives (
    name {text} PRIMARY KEY, folder {text} NOT NULL, day {text} NOT NULL, first_started_at {text} NOT NULL,
    calls {int} NOT NULL, is_finished {int} NOT NULL
);
CREATE TABLE _archived_ids (stretch {text}, file {text}, ids {text} NOT NULL, PRIMARY KEY (stretch, file));
CREATE TABLE _seq_used (seq {int} NOT NULL);
INSERT INTO _seq_used VALUES (0)
"""

_LANES = """
CREATE TABLE _peaks_by_lane (
    minute {text}, lane {int}, cost {real} NOT NULL, duration {real} NOT NULL, ttft {real} NOT NULL,
    PRIMARY KEY (minute, lane)
) {clustered};
INSERT INTO _peaks_by_lane SELECT minute, 0, cost, duration, ttft FROM _peaks;
DROP TABLE _peaks;
ALTER TABLE _peaks_by_lane RENAME TO _peaks;
CREATE TABLE _dearest_by_lane (
    stretch {text}, lane {int}, worth {real} NOT NULL, PRIMARY KEY (stretch, lane)
) {clustered};
INSERT INTO _dearest_by_lane SELECT stretch, 0, worth FROM _dearest;
DROP TABLE _dearest;
ALTER TABLE _dearest_by_lane RENAME TO _dearest
"""

_CAP_LEASES = """
CREATE TABLE _cap_leases (
    scope {text}, period {text}, who {text}, currency {text}, owner {text}, amount {money}, ends_at {text} NOT NULL,
    PRIMARY KEY (scope, period, who, currency, owner)
) {clustered}
"""

MIGRATIONS = {
    "calls": _CALLS,
    "rollups": _ROLLUPS,
    "scores": _SCORES,
    "runs": _RUNS,
    "access": _ACCESS,
    # Format 1 ends here.
    "left_out": _LEFT_OUT,
    "rollups_by_request_model": rollup_migration.BY_REQUEST_MODEL,
    "homes": _HOMES,
    "attempts": _ATTEMPTS,
    "alerts": _ALERTS,
    "rate_news": _RATE_NEWS,
    "forgotten": _FORGOTTEN,
    "cache_hits": _CACHE_HITS,
    "task_column": _TASK_COLUMN,
    "tasks": _TASKS,
    "shapes": _SHAPES,
    "reconciliations": _RECONCILIATIONS,
    "batches": _BATCHES,
    "escalated": "ALTER TABLE scores ADD COLUMN escalated {int}",
    "viewers": _VIEWERS,
    "gone_wrong": _GONE_WRONG,
    "reviews": _REVIEWS,
    "peaks": _PEAKS,
    "job_setbacks": _JOB_SETBACKS,
    "archives": _ARCHIVES,
    "lanes": _LANES,
    "cap_leases": _CAP_LEASES,
}


def migrate(database: Database) -> None:
    """Applies what is missing, under the write lock, so that processes may start together."""
    if not _pending(database):
        return
    with database.transaction(wait=PATIENT_WAIT):
        database.execute("CREATE TABLE IF NOT EXISTS _migrations (name TEXT PRIMARY KEY, applied_at TEXT NOT NULL)")
        for name in _pending(database):
            for statement in MIGRATIONS[name].format_map(database.column_types).split(";"):
                database.execute(statement)
            database.execute("INSERT INTO _migrations VALUES (?, ?)", [name, timestamps.now()])


def ledger_id(database: Database) -> str:
    """The moment of its making, which stays the same when a ledger is moved or restored."""
    return str(database.query("SELECT MIN(applied_at) FROM _migrations")[0][0])


def _pending(database: Database) -> list[str]:
    applied = set()
    if database.has_table("_migrations"):
        applied = {name for (name,) in database.query("SELECT name FROM _migrations")}
    if applied - MIGRATIONS.keys():
        raise UserError(f"{database.name} was written by a newer Tallygate; upgrade this one to open it")
    return [name for name in MIGRATIONS if name not in applied]
