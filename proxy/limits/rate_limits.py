"""Counts each request under the rate limits that apply to it, or refuses it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.settings import party_of
from tallygate.proxy.allowance import Allowance, RateLimited
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.heavy_work import off_loop_if_large
from tallygate.proxy.limits.last_minute import MINUTE, SECOND, LastMinute, now_ms
from tallygate.proxy.limits.rate_file import RateFile, account_of
from tallygate.proxy.limits.rate_news import RateNews
from tallygate.proxy.settings import RateLimit
from tallygate.proxy.upstream.attempt import Attempt

_BYTES_PER_TOKEN = 4
_MOST_CALLERS_REMEMBERED = 4096
# Counting a prompt costs more than all the rest, so it is left out where being wrong would matter this little.
_SHARE_OF_LIMIT_TO_GUESS = 0.05


class RateCounters:
    """What lives as long as the process, under whichever config."""

    def __init__(self, file: RateFile, database: Database) -> None:
        self.file = file
        self.news = RateNews(database, file)
        self.refused: Counter[str] = Counter()
        """By limit."""


class _Rule(Struct, frozen=True, gc=False):
    """One of a rate limit's two numbers."""

    unit: str
    amount: int
    per: str
    only: str | None

    @property
    def words(self) -> str:
        """For people. It names no party, since the words of a refusal are stored."""
        words = f"{self.amount} {self.unit} a minute"
        return words if self.per == "all" else f"{words} per {self.per}"


class _Terms(Struct, frozen=True, gc=False):
    """The rules that apply to one caller."""

    rules: dict[bytes, list[_Rule]]
    """By account. Those with the same `per` share one, so a limit that is changed keeps what was counted."""
    lowest_token_limit: int | None


class _Standing(Struct, frozen=True, gc=False):
    """How a request finds one rule."""

    rule: _Rule
    used: LastMinute
    room: int
    needed: int

    def wait(self, now: int) -> float:
        """Milliseconds until there is room."""
        if self.needed > self.rule.amount:
            return math.inf
        return self.used.wait_until(self.rule.unit, self.rule.amount - self.needed, now)


class _Estimate(Struct, frozen=True, gc=False):
    prompt: int = 0
    output: int = 0
    """The request's own output cap. Where it has none, the answer counts only once it is known."""
    at_least: int = 0
    """What the two come to even if the prompt's count is too high."""


class Admission(Struct, gc=False):
    """A request that was let in, and the tokens that are held for it until its real usage is known."""

    _counters: RateCounters
    _accounts: Collection[bytes]
    _at: int
    _held: int
    allowances: list[Allowance]

    def settle(self, call: Call, is_last: bool) -> None:
        """Counts what one attempt has used. The estimate stays held until the last."""
        more = self._used_by(call) - (self._held if is_last else 0)
        if not more or not self._held:  # nothing is held where no limit is on tokens
            return
        file, news = self._counters.file, self._counters.news
        with file:
            now = now_ms()
            # More counts from now, or else the answer of a stream that took over a minute would never count.
            at = now if more > 0 else self._at
            for account in self._accounts:
                file.add(account, at, 0, more, now)
                news.tell(account, at, 0, more)
        for allowance in self.allowances:
            if allowance.unit == "tokens":
                allowance.remaining -= more

    def _used_by(self, call: Call) -> int:
        if not call.billable:
            return 0
        return self._held if call.total_tokens is None else call.total_tokens


class RateLimits:
    def __init__(self, limits: Sequence[RateLimit], budget: ContextBudget, counters: RateCounters) -> None:
        self._budget = budget
        self._counters = counters
        self._rules = [
            _Rule(unit, amount, limit.per, limit.only)
            for limit in limits
            for unit, amount in (("requests", limit.requests), ("tokens", limit.tokens))
            if amount
        ]
        self._dimensions = list({limit.per for limit in limits})
        self._terms_of = lru_cache(_MOST_CALLERS_REMEMBERED)(self._find_terms)

    async def admit(self, call: Call, attempt: Attempt) -> Admission | None:
        """Raises RateLimited, and counts nothing, unless all its limits have room. None if no limit applies."""
        if call.kind != "app" or not call.billable:
            return None
        terms = self._terms_of(*[party_of(per, call.key, call.user, call.tags) for per in self._dimensions])
        if not terms.rules:
            return None
        if terms.lowest_token_limit is None:
            return self._count(terms, _Estimate(), 0)
        estimate = await self._estimate(attempt, terms.lowest_token_limit)
        # Never nothing, so that a full limit stops it; and no more than the limit, unless that is sure.
        tokens = max(1, estimate.at_least, min(estimate.prompt + estimate.output, terms.lowest_token_limit))
        return self._count(terms, estimate, tokens)

    def _find_terms(self, *parties: str) -> _Terms:
        party_by_dimension = dict(zip(self._dimensions, parties, strict=True))
        applying = [rule for rule in self._rules if rule.only in (None, party_by_dimension[rule.per])]
        by_account: dict[bytes, list[_Rule]] = {}
        for rule in applying:
            by_account.setdefault(account_of(rule.per, party_by_dimension[rule.per]), []).append(rule)
        return _Terms(by_account, min((rule.amount for rule in applying if rule.unit == "tokens"), default=None))

    async def _estimate(self, attempt: Attempt, limit: int) -> _Estimate:
        dialect, body = attempt.request.dialect, attempt.request.body
        if body.json is None or dialect.prompt_field is None:
            return _Estimate()
        output, size = dialect.most_output(body.json, assumed=0), len(body.raw)
        # A token is at least a byte.
        if size <= limit * _SHARE_OF_LIMIT_TO_GUESS and size + output <= limit:
            return _Estimate(attempt.fit.counted_tokens or size // _BYTES_PER_TOKEN, output)
        effort = self._budget.effort(size, attempt.model)
        prompt, at_least = await off_loop_if_large(effort, lambda: self._budget.range_of(attempt.prompt, attempt.model))
        return _Estimate(prompt, output, at_least + output)

    def _count(self, terms: _Terms, estimate: _Estimate, tokens: int) -> Admission:
        file, news = self._counters.file, self._counters.news
        accounts: list[tuple[bytes, int | None, LastMinute]] = []
        allowances, fits = [], True
        with file:
            now = now_ms()
            for account, rules in terms.rules.items():
                place, used = file.read(account, now)
                # New accounts go last, or one could be given the idle slot that another is about to use again.
                accounts.insert(0 if place else len(accounts), (account, place, used))
                for rule in rules:
                    if rule.unit == "tokens":
                        remaining = rule.amount - sum(used.tokens) - tokens
                    else:
                        remaining = rule.amount - sum(used.requests) - 1
                    if remaining < 0:
                        fits = False
                    allowances.append(Allowance(rule.unit, rule.amount, remaining, MINUTE))
            if not fits:
                used_by_account = {account: used for account, _, used in accounts}
                raise self._refusal(_standings(terms, used_by_account, tokens), estimate, now)
            for account, place, used in accounts:
                used.add(now, 1, tokens)
                file.write(account, place, used, now)
                news.tell(account, now, 1, tokens)
        return Admission(self._counters, terms.rules, now, tokens, allowances)

    def _refusal(self, standings: Sequence[_Standing], estimate: _Estimate, now: int) -> RateLimited:
        """It names the limit that keeps the request out for longest."""
        worst = max(standings, key=lambda standing: standing.wait(now))
        rule, wait = worst.rule, worst.wait(now)
        self._counters.refused[rule.words] += 1
        if wait == math.inf:
            message = _too_large(rule, estimate)
            headers = {"x-should-retry": "false"}
        else:
            seconds = math.ceil(wait / SECOND)
            message = (
                f"Tallygate's rate limit of {rule.words} has no room for this request: "
                f"{rule.amount - worst.room} used, {worst.needed} more needed. Try again in {seconds} s."
            )
            headers = {"Retry-After": str(seconds), "retry-after-ms": str(wait)}
        allowances = [
            Allowance(each.rule.unit, each.rule.amount, each.room, each.used.wait_until(each.rule.unit, 0, now))
            for each in standings
        ]
        return RateLimited(rule.unit, message, headers, allowances)


def _standings(terms: _Terms, used_by_account: Mapping[bytes, LastMinute], tokens: int) -> list[_Standing]:
    standings = []
    for account, rules in terms.rules.items():
        used = used_by_account[account]
        for rule in rules:
            needed = tokens if rule.unit == "tokens" else 1
            standings.append(_Standing(rule, used, rule.amount - sum(used.counts(rule.unit)), needed))
    return standings


def _too_large(rule: _Rule, estimate: _Estimate) -> str:
    parts, mend = f"about {estimate.prompt} tokens in its prompt", "shorten the prompt"
    if estimate.output:
        parts += f" and an output cap of {estimate.output}"
        mend += " or lower the output cap"
    return (
        f"This request is too large for Tallygate's rate limit of {rule.words}: it has {parts}. "
        f"Waiting will not help; {mend}, or have the limit raised."
    )
