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

_RECONCILIATIONS = """
CREATE TABLE _reconciliations (upstreams {text} PRIMARY KEY, made_at {text} NOT NULL, result {json} NOT NULL)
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
    "reconciliations": _RECONCILIATIONS,
    "escalated": "ALTER TABLE scores ADD COLUMN escalated {int}",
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
