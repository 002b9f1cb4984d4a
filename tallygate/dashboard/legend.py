"""Says what the marks and statistics among some figures mean. Only those that occur are explained."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Term(NamedTuple):
    sign: str
    meaning: str
    pattern: str
    """Finds it in the text of a figure, or of a heading."""


_IN_FIGURES = (
    # A share such as ~40% is another kind of estimate, which its table explains.
    Term("~", "includes estimated usage, where the provider reported none", r"(?:^|\s)~[\d,.]++(?!%)"),
    Term("+", "leaves out calls that have no price, so the true cost may be higher", r"\d\+\*?(?: [A-Z]{3}|$)"),
    Term("*", "leaves out something billable that has no rate", r"(?:\d\+?| [A-Z]{3} )\*(?: [A-Z]{3}|$)"),
    Term("unpriced", "no cost is known, and it is not counted as 0", r"^unpriced$"),
    Term(
        "low–high", "the 95% interval, in which the true rate likely lies, given the size of the sample", r"\d%–[<>]?\d"
    ),
)
_IN_HEADINGS = (
    Term("n", "how many the row's figures rest on", r"^n$"),
    Term("p50", "the median, which half do not exceed", r"\bp50\b"),
    Term("p90", "only 1 in 10 is higher", r"\bp90\b"),
    Term("p95", "only 1 in 20 is higher", r"\bp95\b"),
    Term("p99", "only 1 in 100 is higher", r"\bp99\b"),
    Term("In", "tokens sent to the model", r"^In$"),
    Term("Out", "tokens that the model wrote", r"^Out$"),
)


def of_figures(texts: Iterable[str]) -> list[Term]:
    return _found(_IN_FIGURES, texts)


def of_headings(texts: Iterable[str]) -> list[Term]:
    return _found(_IN_HEADINGS, texts)


def with_unit(basis: str) -> str:
    """A bare `n = 166` under a pass rate, with what was counted."""
    if basis == "n = 1":
        return f"{basis} answer"
    return f"{basis} answers" if re.fullmatch(r"n = [\d,]+", basis) else basis


def _found(terms: Iterable[Term], texts: Iterable[str]) -> list[Term]:
    distinct = set(texts)
    return [term for term in terms if any(re.search(term.pattern, text) for text in distinct)]
