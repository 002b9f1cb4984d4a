"""A scripted provider's own bill. It has its own rates and arithmetic, and imports nothing from the product."""

import csv
import io
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tests.support import replies

ADMIN_KEY = "admin-key-of-the-test"
_DAYS_ON_A_PAGE = 7
_OPENAI_WORDS = {"input": "input", "cache_read": "cached input", "output": "output"}
_OPENAI_WORDS |= {"audio_in": "input", "audio_out": "output"}
_ANTHROPIC_WORDS = {
    "input": ("uncached_input_tokens", "input_no_cache"),
    "cache_read": ("cache_read_input_tokens", "input_cache_read"),
    "cache_write": ("cache_creation.ephemeral_5m_input_tokens", "input_cache_write_5m"),
    "output": ("output_tokens", "output"),
}


class Used(NamedTuple):
    """Tokens. None of them contains another."""

    input: int
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    audio_in: int = 0
    audio_out: int = 0


class Charge(NamedTuple):
    model: str | None
    kind: str
    is_batch: bool


class Account:
    """`rates` has each model's price for a million tokens of each kind. A batch is half of that."""

    def __init__(self, rates):
        self.rates = rates
        self.quantities = defaultdict(Counter)
        self.amounts = defaultdict(Counter)
        self.requests = defaultdict(Counter)

    def charge(self, day, model, used, is_batch=False):
        self.requests[day][model] += 1
        for kind, tokens in used._asdict().items():
            if tokens:
                amount = Decimal(self.rates[model][kind]) * tokens / 1_000_000 / (2 if is_batch else 1)
                self.quantities[day][Charge(model, kind, is_batch)] += tokens
                self.amounts[day][Charge(model, kind, is_batch)] += amount

    def charge_for(self, day, what, amount):
        self.amounts[day][Charge(None, what, False)] += Decimal(amount)

    def total(self):
        return sum(amount for of_day in self.amounts.values() for amount in of_day.values())

    def used(self, day):
        by_model = defaultdict(Counter)
        for charge, tokens in self.quantities[day].items():
            by_model[charge.model][charge.kind] += tokens
        return by_model

    def csv_files(self):
        """As a provider with no known layout might write it."""
        rows = [
            (day, charge.model or charge.kind, charge.model and charge.kind, self.quantities[day][charge], amount)
            for day, charge, amount in self._charges()
        ]
        return [_as_csv(("date", "model", "token_type", "tokens", "cost_usd"), rows)]

    def _charges(self):
        return [(day, *charge) for day in sorted(self.amounts) for charge in self.amounts[day].items()]

    def _page(self, seen, first, end, bucket):
        """Fewer days than were asked for, so that a reader must follow `next_page`."""
        first = date.fromisoformat(_query(seen).get("page", f"days+{first}").removeprefix("days+"))
        days = [first + timedelta(n) for n in range(min(_DAYS_ON_A_PAGE, (end - first).days))]
        after = first + timedelta(len(days))
        more = {"has_more": after < end, "next_page": f"days+{after}" if after < end else None}
        return replies.whole({"data": [bucket(day) for day in days], **more})


class OpenAIAccount(Account):
    def answer(self, seen):
        if seen.headers.get("authorization") != f"Bearer {ADMIN_KEY}":
            return replies.error(401, f"Incorrect API key: {seen.headers.get('authorization')}")
        query = _query(seen)
        results = {
            ("/v1/organization/costs", "line_item"): self._costs,
            ("/v1/organization/usage/completions", "model"): lambda day: self._usage(day, False),
            ("/v1/organization/usage/embeddings", "model"): lambda day: self._usage(day, True),
        }[seen.path, query["group_by[]"]]
        first, end = (datetime.fromtimestamp(int(query[name]), UTC).date() for name in ("start_time", "end_time"))

        def bucket(day):
            start = int(_midnight(day).timestamp())
            return {"object": "bucket", "start_time": start, "end_time": start + 86400, "results": results(day)}

        return self._page(seen, first, end, bucket)

    def csv_files(self):
        header = "start_time,end_time,start_time_iso,end_time_iso,amount_value,amount_currency,quantity,quantity_unit"
        rows = []
        for day, charge, amount in self._charges():
            start, end = _midnight(day), _midnight(day + timedelta(1))
            period = (int(start.timestamp()), int(end.timestamp()), f"{start:%FT%T}", f"{end:%FT%T}")
            count = (float(self.quantities[day][charge]), "tokens") if charge.model else ("", "")
            rows.append((*period, f"{amount:.28f}", "usd", *count, self._line_item(charge), "proj_1"))
        return [_as_csv([*header.split(","), "line_item", "project_id"], rows)]

    def _costs(self, day):
        return [
            {"amount": {"value": float(amount), "currency": "usd"}, "line_item": self._line_item(charge)}
            for charge, amount in self.amounts[day].items()
        ]

    def _usage(self, day, of_embeddings):
        return [
            {
                "model": model,
                "input_tokens": used["input"] + used["cache_read"] + used["audio_in"],
                "num_model_requests": self.requests[day][model],
                **(
                    {}
                    if of_embeddings
                    else {
                        "input_cached_tokens": used["cache_read"],
                        "output_tokens": used["output"] + used["audio_out"],
                    }
                ),
            }
            for model, used in self.used(day).items()
            if ("embedding" in model) == of_embeddings
        ]

    def _line_item(self, charge):
        if charge.model is None:
            return charge.kind
        subject = f"{charge.model} audio" if "audio" in charge.kind else charge.model
        return f"{'batch api | ' * charge.is_batch}{subject}, {_OPENAI_WORDS[charge.kind]}"


class AnthropicAccount(Account):
    def answer(self, seen):
        if seen.headers.get("x-api-key") != ADMIN_KEY or "anthropic-version" not in seen.headers:
            return replies.error(401)
        query = _query(seen)
        results = {
            ("/v1/organizations/cost_report", "description"): self._costs,
            ("/v1/organizations/usage_report/messages", "model"): self._usage,
        }[seen.path, query["group_by[]"]]
        first, end = (datetime.fromisoformat(query[name]).date() for name in ("starting_at", "ending_at"))

        def bucket(day):
            period = {"starting_at": f"{day}T00:00:00Z", "ending_at": f"{day + timedelta(1)}T00:00:00Z"}
            return period | {"results": results(day)}

        return self._page(seen, first, end, bucket)

    def csv_files(self):
        """The costs, under the names that people see, and the tokens."""
        costs = [
            (day, "--", "message", "--", amount, charge.kind)
            if charge.model is None
            else (day, _shown(charge.model), _usage_type(charge), _ANTHROPIC_WORDS[charge.kind][1], amount, "token")
            for day, charge, amount in self._charges()
        ]
        kinds = ("input", "cache_read", "cache_write", "output")
        tokens = [
            (day, model, *(used[kind] for kind in kinds))
            for day in sorted(self.quantities)
            for model, used in self.used(day).items()
        ]
        counts = [f"usage_input_tokens_{name}" for name in ("no_cache", "cache_read", "cache_write_5m")]
        return [
            _as_csv(("usage_date_utc", "model", "usage_type", "token_type", "cost_usd", "cost_type"), costs),
            _as_csv(("usage_date_utc", "model_version", *counts, "usage_output_tokens"), tokens),
        ]

    def _costs(self, day):
        return [
            {
                "amount": str(amount * 100),
                "currency": "USD",
                "description": f"{_shown(charge.model or charge.kind)} Usage",
                "cost_type": "tokens" if charge.model else charge.kind,
                "model": charge.model,
                "token_type": charge.model and _ANTHROPIC_WORDS[charge.kind][0],
                "service_tier": "batch" if charge.is_batch else "standard",
            }
            for charge, amount in self.amounts[day].items()
        ]

    def _usage(self, day):
        return [
            {
                "model": model,
                "uncached_input_tokens": used["input"],
                "cache_read_input_tokens": used["cache_read"],
                "cache_creation": {"ephemeral_5m_input_tokens": used["cache_write"], "ephemeral_1h_input_tokens": 0},
                "output_tokens": used["output"],
            }
            for model, used in self.used(day).items()
        ]


def _usage_type(charge):
    return "batch" if charge.is_batch else "message"


def _shown(model):
    """`claude-sonnet-4-5-20250929` is `Claude Sonnet 4.5`."""
    parts = model.split("-")
    version = ".".join(part for part in parts if part.isdecimal() and len(part) < 3)
    return f"{' '.join(part.title() for part in parts if not part.isdecimal())} {version}".strip()


def _query(seen):
    return {name: value for name, [value] in parse_qs(urlsplit(seen.target).query).items()}


def _midnight(day):
    return datetime.combine(day, time(), UTC)


def _as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue()
