"""Works out what an attempt used: the provider's own counts where they are whole, and our estimate where not."""

from msgspec import Struct

from tallygate.accounting.call import Usage, UsageSource
from tallygate.proxy import wire_json
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.context.truncation import looks_truncated
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.upstream.attempt import Attempt, Ending

_DEEPEST_USAGE = 16


class Metered(Struct, frozen=True, gc=False):
    is_billable: bool
    usage: Usage | None = None
    source: UsageSource = "none"
    native_usage: wire_json.Json | None = None
    flags: tuple[str, ...] = ()
    needs_estimate: bool = False
    """`usage` is only the part that was reported. `estimated` fills in the rest, which can take long."""


def reported(attempt: Attempt, ending: Ending) -> Metered:
    request, reply = attempt.request, ending.reply
    dialect, path = request.dialect, request.incoming.route.path
    native = _storable_usage(reply)
    usage = dialect.usage_of(reply, path.rest, request.body.json or {})
    flags: tuple[str, ...] = ("usage_inconsistent",) if native is not None and usage is None else ()
    if path.reads_result:  # the usage is that of the call that started the work
        return Metered(False, usage, "reported" if usage else "none", native, flags)
    model = (reply.model if usage else None) or attempt.model
    has_run = ending.may_be_accepted and not reply.ran_nothing
    if not (has_run and dialect.may_be_billed(request.incoming.method, path.rest, model)):
        return Metered(False, None, "none", native, flags)
    if reply.is_pending:
        return Metered(True, None, "none", native, flags)
    if usage and _is_whole(usage, attempt, ending):
        if reply.prompt_was_cut or looks_truncated(attempt, usage.prompt or 0):
            flags += ("prompt_truncated",)
        # Pictures that we counted, or the characters of a request, are no usage that the provider reported.
        return Metered(True, usage, "none" if reply.native_usage is None else "reported", native, flags)
    if dialect.prompt_field and request.body.json is not None and not reply.unread_because:
        return Metered(True, usage, "none", native, flags, needs_estimate=True)
    return Metered(True, None, "none", native, flags)


def of_reply_alone(dialect: Dialect, reply: Reply, path: str) -> Metered:
    """For a late result. Its request is long gone, so nothing can be estimated."""
    native, usage = _storable_usage(reply), dialect.usage_of(reply, path, {})
    flags = ("usage_inconsistent",) if native is not None and usage is None else ()
    if usage and dialect.generates and (usage.is_only_total or None in (usage.prompt, usage.completion)):
        usage = None
    return Metered(True, usage, "reported" if usage and reply.native_usage else "none", native, flags)


def estimated(attempt: Attempt, ending: Ending, partial: Metered, budget: ContextBudget) -> Metered:
    """Keeps what the provider did report, and counts the rest."""
    reply, flags = ending.reply, partial.flags
    usage = partial.usage or Usage()
    model = attempt.model or reply.model
    tokenizer = budget.tokenizer(model)
    if not tokenizer.has_vocabulary:
        flags += ("no_vocabulary",)
    reported_total = usage.prompt if usage.is_only_total else None
    if reported_total or not usage.prompt:
        prompt = attempt.prompt
        usage.prompt = attempt.fit.counted_tokens or budget.measure(prompt, model).total
        if prompt.has_unseen_parts:
            flags += ("estimate_incomplete",)
    if reported_total:
        usage.prompt = min(usage.prompt, reported_total)
        usage.completion = reported_total - usage.prompt
    else:
        text = reply.output_text()
        counted = tokenizer.count(text)
        if reply.characters > len(text) > 0:  # only the start of a very long answer is kept
            counted = counted * reply.characters // len(text)
        usage.completion = max(usage.completion or 0, counted)
        usage.charge = None
    return Metered(True, usage, "estimated", partial.native_usage, flags)


def _storable_usage(reply: Reply) -> wire_json.Json | None:
    native = reply.native_usage
    return None if native is None or wire_json.nests_deeper(native, _DEEPEST_USAGE) else native


def _is_whole(usage: Usage, attempt: Attempt, ending: Ending) -> bool:
    dialect, reply = attempt.request.dialect, ending.reply
    if not dialect.generates:
        return bool(usage.prompt) or dialect.prompt_field is None
    is_final = reply.usage_is_final or (ending.how == "answered" and not reply.error_code)
    # Some servers fill in zeros where they do not count.
    is_placeholder = reply.has_output and not usage.prompt and not usage.completion
    return is_final and usage.prompt is not None and usage.completion is not None and not is_placeholder
