"""Cuts the lines of a text table into cells."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from countfactor.data.readers.table_numbers import is_number

_DELIMITERS = "\t;,|"


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells before any empty ones at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def choose_delimiter(lines: list[str]) -> str:
    """The delimiter that finds the most numbers. On a tie, a comma is a decimal comma."""
    if declared := re.fullmatch(r'"?sep=([\t;,| ])"?\s*', lines[0]):
        return declared[1]
    samples = [line[:2000].rstrip("\n") for line in lines if line.strip()][-20:]

    def evidence(delimiter: str) -> tuple[int, int]:
        rows = [next(_reader(iter([line]), delimiter)) for line in samples]
        cut = [cells for cells in rows if len(cells) > 1]
        if 2 * len(cut) <= len(rows):
            return 0, 0
        return sum(is_number(cell.strip()) for cells in cut for cell in cells), len(cut)

    best = max(_DELIMITERS, key=evidence)
    return " " if not evidence(best)[0] and evidence(" ")[0] else best


def split_row(number: int, line: str, rest: Iterator[tuple[int, str]], delimiter: str) -> Row:
    """The row that starts with `line`, and runs on into `rest` if a quoted cell does."""
    lines = chain([line], (later for _, later in rest))
    try:
        cells = next(_reader(lines, delimiter))
    except csv.Error as error:
        raise ValueError(f"line {number:,} has a quote that is not closed ({error}).") from None
    return Row(number, [cell.strip() for cell in cells])


def _reader(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
