"""Why answers got no verdict, in words, and how many may lack one before the rest are not compared."""

from collections.abc import Sequence
from fractions import Fraction

from tallygate.accounting.record import Record

MOST_UNSCORED = Fraction(1, 5)
"""A judge may fail on just the long or odd answers, so past this share the scored ones cannot speak for all."""

_MOST_REASONS_SHOWN = 4
_WORDS = {
    "not_applicable": "There was nothing to check.",
    "unreadable": "The judge's reply had no clear verdict.",
    "cut_off": "The judge's reply was cut short.",
    "uncertain": "The judge was unsure.",
    "judge_error": "The call to the judge failed.",
    "blocked": "The judge had no key or server.",
    "evaluator_error": "The evaluator raised an error.",
    "unsupported_language": "The judge cannot read the language.",
    "too_many_claims": "The answer has too many sentences.",
    "no_document_ids": "The documents have no ids.",
    "skipped_daily_limit": "The judges had spent their daily limit.",
    "skipped_spend_cap": "A spend cap had no room for the judge.",
    "skipped_queue_full": "Too many answers were waiting for the judge.",
    "skipped_prompt_truncated": "The provider cut the prompt.",
    "skipped_text_pruned": "The text was dropped before its turn came.",
    "skipped_fault": "Judging it kept failing.",
}


def in_words(reason: str | None) -> str:
    """Users' own evaluators may give any reason, or none."""
    return _WORDS.get(reason or "") or reason or "No reason was given."


def listed(reasons: Sequence[Record]) -> str:
    """Records of `n` and `why`, as one line."""
    parts = [f"{reason['why'].rstrip('.')} ({reason['n']:,})." for reason in reasons[:_MOST_REASONS_SHOWN]]
    others = sum(reason["n"] for reason in reasons[_MOST_REASONS_SHOWN:])
    return " ".join([*parts, f"{others:,} had other reasons."] if others else parts)
