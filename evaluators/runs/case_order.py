"""The order in which people expect case ids: case-2 before case-10."""

import re

_NUMBER = re.compile("([0-9]+)")


def natural(case_id: str) -> tuple[list[tuple[int, str]], str]:
    """A key to sort by. Numbers are compared by length and then as text, so that none is too long to convert."""
    pieces = []
    for place, piece in enumerate(_NUMBER.split(case_id.casefold())):
        is_number = place % 2 == 1
        digits = piece.lstrip("0")
        pieces.append((len(digits), digits) if is_number else (0, piece))
    return pieces, case_id
