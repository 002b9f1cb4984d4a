"""What forgetting does about each column that can hold text. A test fails until a new one is listed here."""

from collections.abc import Iterable
from typing import Literal

from tallygate.accounting.ledger.forgotten import EMPTIED_FIELDS

Fate = Literal[
    "cleared",  # what a forgotten call put there goes
    "reported",  # it is the operator's, or other people's too; `forget` says so if it holds the name
    "impersonal",  # the product's own words and ids, and the names of models, tools and upstreams
]


def _columns(cleared: str = "", reported: str = "", impersonal: str = "") -> dict[str, Fate]:
    fates: Iterable[tuple[Fate, str]] = (("cleared", cleared), ("reported", reported), ("impersonal", impersonal))
    return {column: fate for fate, columns in fates for column in columns.split()}


def _rollup(cleared: str = "", impersonal: str = "") -> dict[str, Fate]:
    shared = "started_at kind upstream provider model request_model currency digest"
    return _columns(cleared, "key", f"{shared} {impersonal}")


COLUMNS = {
    "calls": _columns(
        cleared=" ".join(["user", "tags", "endpoint", *EMPTIED_FIELDS]),
        reported="key",
        impersonal="""
            id started_at kind api upstream provider request_model model service_tier outcome error_code finish_reason
            flags tool_names native_usage usage_source extra_units other_models provider_currency currency cost_source
            cost_lines price_version first_token_at completed_at trimmed prompt_hash parent_call_id run_id terms
            left_out request_id prompt_version batch_id
        """,
    ),
    "transcripts": _columns(cleared="transcript", impersonal="call_id started_at"),
    "scores": _columns(
        cleared="feedback metadata",
        impersonal="call_id evaluator evaluator_version verdict reason judge_model context_source created_at",
    ),
    # A label is `pass` or `fail`. It stays with the verdict, so that corrected pass rates do not move.
    "labels": _columns(impersonal="call_id evaluator label labelled_at"),
    "reviews": _columns(reported="reviewer", impersonal="call_id evaluator evaluator_version label labelled_at"),
    "_questions": _columns(reported="wording", impersonal="evaluator evaluator_version question"),
    "runs": _columns(reported="setup report", impersonal="id started_at status"),
    "run_attempts": _columns(cleared="attempt", reported="case_id", impersonal="run_id verdict"),
    "keys": _columns(reported="name tags views", impersonal="hash models created_at expires_at revoked_at"),
    "_sign_ins": _columns(impersonal="hash key_hash ends_at"),
    "_jobs": _columns(impersonal="call_id due_at"),
    "_job_setbacks": _columns(cleared="error", impersonal="call_id evaluator judge_model seen_at"),
    "_settlements": _columns(cleared="response_id result", impersonal="upstream seen_at"),
    "_toolsets": _columns(impersonal="id sizes"),
    # Sums by day and model.
    "_reconciliations": _columns(impersonal="upstreams made_at result"),
    "_homes": _columns(cleared="id", impersonal="upstream"),
    # The provider's ids, counts and digests. They name nobody, and keep a line from being booked twice.
    "_batches": _columns(impersonal="id call_id state"),
    "_batch_files": _columns(cleared="id", impersonal="uploaded_to manifest batch_id"),
    "_batch_lines": _columns(impersonal="batch mark call_id"),
    "_polls": _columns(impersonal="upstream id endpoint started_at scope due_at"),
    "_cap_scopes": _columns(impersonal="scope"),
    "_cap_spend": _columns(cleared="who", impersonal="scope period currency"),
    "_cap_holds": _columns(cleared="who", impersonal="call_id scope period currency"),
    "_cap_leases": _columns(cleared="who", impersonal="scope period currency owner ends_at"),
    "_tasks": _columns(cleared="task", impersonal="first_call started_at last_started_at currency last_currency"),
    "_task_links": _columns(cleared="task tools", impersonal="request_id ended_at parent"),
    "_task_waits": _columns(impersonal="request_id"),
    "_dearest": _columns(impersonal="stretch"),
    "_peaks": _columns(impersonal="minute"),
    "_days": _rollup(),
    "_quarters": _rollup(),
    "_tag_days": _rollup(cleared="tags"),
    "_tag_quarters": _rollup(cleared="tags"),
    "_user_days": _rollup(cleared="user"),
    "_prompt_days": _rollup(impersonal="prompt_hash"),
    "_alerts": _columns(cleared="subject alert", impersonal="id rule since ended_at"),
    "_alert_turns": _columns(impersonal="rule taken_at lapses_at changed_at"),
    "_alert_messages": _columns(impersonal="webhook alert_id state queued_at due_at fault"),
    "_alert_processes": _columns(impersonal="process place troubles lapses_at"),
    # Its accounts are digests, and each exchange deletes those of more than two minutes ago.
    "_rate_news": _columns(impersonal="sender counts"),
    "_forgotten": _columns(impersonal="given_at field salt digest tags"),
    "_archives": _columns(impersonal="name folder day first_started_at"),
    "_archived_ids": _columns(impersonal="stretch file ids"),
    "_seq_used": _columns(),
    "_migrations": _columns(impersonal="name applied_at"),
}
