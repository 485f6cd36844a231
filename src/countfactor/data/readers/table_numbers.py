"""Turns the cells of a text table into numbers, as people and programs spell them."""

import re
from collections.abc import Callable

import numpy as np

MISSING = frozenset(
    ["", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "None"]
)
# Stands for the delimiter inside a quoted cell while the cells of a row are joined.
HIDDEN_DELIMITER = "\x1f"

_SPACES = " \u00a0\u202f'’"
_OTHER_MARK = {".": ",", ",": "."}
_SPELLINGS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:(?:[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+|\d+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[+-]?\d+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, other in _OTHER_MARK.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-", **dict.fromkeys(other + _SPACES)})
    for mark, other in _OTHER_MARK.items()
}


def is_number(cell: str) -> bool:
    return cell.isdecimal() or any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values())


class Numbers:
    """Converts cells, and learns the decimal mark from those that can be read only one way."""

    def __init__(self, delimiter: str, decimal: str | None) -> None:
        if decimal not in (None, *_OTHER_MARK):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        self._delimiter = delimiter
        self.decimal = decimal
        self._evidence = "decimal= says"
        # Set by whoever reads cells like 0.0 without passing them here.
        self.saw_decimal_point = delimiter == ","
        # The first cell like 1,234 or 1.234 that was read with each mark as the decimal mark.
        self._guesses: dict[str, str] = {}

    def convert(self, lines: str, place: Callable[[int], str]) -> np.ndarray:
        """The number on each line, NaN if missing. `place` describes where one came from."""
        cells = lines.split("\n")[:-1]
        plain = self.decimal == "." or (self.decimal is None and self._delimiter == ",")
        if plain and "_" not in lines:
            try:
                values = np.array(["nan" if c in MISSING else c for c in cells], np.float64)
            except ValueError:
                pass
            else:
                if self.decimal is None and "." in lines:
                    at = lines.count("\n", 0, lines.index("."))
                    self._learn(".", f"{cells[at]!r} at {place(at)} shows")
                return values
        known: dict[str, float] = {}
        for at, cell in enumerate(cells):
            if cell not in known:
                text = cell.replace(HIDDEN_DELIMITER, self._delimiter).strip()
                known[cell] = np.nan if text in MISSING else self._number(text, at, place)
        return np.array([known[cell] for cell in cells])

    def guessed_wrong(self) -> bool:
        """Whether a later cell showed that an earlier one held thousands, not decimals."""
        if self.decimal is not None:
            return _OTHER_MARK[self.decimal] in self._guesses
        doubt = self._guesses.get(",") or (not self.saw_decimal_point and self._guesses.get("."))
        if doubt:
            raise ValueError(
                f"{doubt} could hold decimals or thousands. Save the numbers without thousands "
                "separators and with a decimal point, or give decimal='.' or decimal=','."
            )
        return False

    def _number(self, text: str, at: int, place: Callable[[int], str]) -> float:
        marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]
        if not marks:
            raise ValueError(
                f"{text[:40]!r} at {place(at)} is not a number. Write NA for a missing entry."
            )
        if self.decimal is None:
            if len(marks) == 1:
                self._learn(marks[0], f"{text!r} at {place(at)} shows")
            elif (mark := "," if "," in text else ".") in text:
                self._guesses.setdefault(mark, f"{text!r} at {place(at)}")
                marks = [mark]
        if self.decimal not in (None, *marks):
            raise ValueError(
                f"{text!r} at {place(at)} has the decimal mark {marks[0]!r}, but "
                f"{self._evidence} that it is {self.decimal!r}."
            )
        return float(text.translate(_PLAIN[self.decimal or marks[0]]))

    def _learn(self, mark: str, evidence: str) -> None:
        self.decimal, self._evidence = mark, evidence
