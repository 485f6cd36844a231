"""Finds the nonzeros in the text of a table without making an object of each cell."""

from contextlib import suppress

import numpy as np
from numba import njit

_NEWLINE, _POINT, _ZERO, _NINE = b"\n.09"
# Any whole number of this many digits is exact in a float64.
_EXACT_DIGITS = 15


@njit(nogil=True)
def scan(
    text: np.ndarray,
    delimiter: int,
    ends: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    others: np.ndarray,
) -> tuple[int, bool]:
    """Store the column and value of each cell that is not 0, and where each row ends.

    A cell that is not a plain whole number gets the value NaN, and its text is copied to a line
    of `others`. Returns the bytes copied, and whether a whole number had a decimal point.
    `text` must be whole rows, and the arrays must have room for every cell of them.
    """
    at = stored = copied = 0
    pointed = False
    for row in range(len(ends)):
        column = 0
        while True:
            while text[at] == _ZERO and text[at + 1] == delimiter:
                at += 2
                column += 1
            start, number = at, 0
            while _ZERO <= text[at] <= _NINE:
                number = 10 * number + (text[at] - _ZERO)
                at += 1
            whole, digits_end = 0 < at - start <= _EXACT_DIGITS, at
            if whole and text[at] == _POINT and text[at + 1] == _ZERO:
                at += 2
                # 1.000 may be a thousand, but 0.000 is zero everywhere.
                while number == 0 and text[at] == _ZERO:
                    at += 1
            while text[at] != delimiter and text[at] != _NEWLINE:
                whole = False
                at += 1
            pointed |= whole and at > digits_end
            if number or not whole:
                columns[stored] = column
                values[stored] = number if whole else np.nan
                stored += 1
            if not whole:
                for source in range(start, at):
                    others[copied] = text[source]
                    copied += 1
                others[copied] = _NEWLINE
                copied += 1
            column += 1
            at += 1
            if text[at - 1] == _NEWLINE:
                break
        ends[row] = stored
    return copied, pointed


with suppress(RuntimeError):  # No folder is writable: compile in every process instead.
    scan.enable_caching()
