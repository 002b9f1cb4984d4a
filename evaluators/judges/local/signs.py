"""Signs of invention that need no model: words, numbers and names that the documents lack."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from tallygate.evaluators.judges.terms import is_number, terms

_NAME = re.compile(r"(?<=[\w,] )[A-Z][a-zA-Z]+")
# Small numbers are mostly counts that the answer made itself, as in "there are two ways".
_SMALL_NUMBERS = {"1", "2", "3"}


class Wording:
    """The terms of some texts, and the pairs of them that stand side by side."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._terms: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        for text in texts:
            found = terms(text)
            self._terms.update(found)
            self._pairs.update(pairwise(found))

    def novelty(self, text: str) -> dict[str, float]:
        """What `text` has that these texts have not."""
        found = terms(text)
        distinct = set(found)
        new = distinct - self._terms
        pairs = set(pairwise(found))
        names = set(terms(" ".join(_NAME.findall(text))))
        return {
            "new_words": len(new) / max(1, len(distinct)),
            "new_count": math.log1p(len(new)),
            "new_pairs": len(pairs - self._pairs) / max(1, len(pairs)),
            "new_number": float(any(map(is_number, new - _SMALL_NUMBERS))),
            "new_name": float(bool(new & names)),
        }
