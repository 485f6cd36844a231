"""Turns the rows of a text table into CSR, a few megabytes of text at a time."""

import re
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from countfactor.data.entries import narrowest
from countfactor.data.readers.messages import log
from countfactor.data.readers.table_layout import Layout
from countfactor.data.readers.table_numbers import HIDDEN_DELIMITER, Numbers
from countfactor.data.readers.table_rows import split_row

RUN_CHARACTERS = 1 << 21


class Body:
    """The rows of data: their cells of text, and their numbers as runs of CSR."""

    def __init__(self, layout: Layout, delimiter: str, numbers: Numbers, empty: str | None) -> None:
        self._layout, self._delimiter, self._numbers = layout, delimiter, numbers
        self._empty_is_zero = empty == "zero"
        self._text_columns = ([] if layout.names is None else [layout.names]) + layout.labels
        self._used = {*self._text_columns, *layout.values}
        self._width = max(self._used) + 1
        self._leading = self._leading_text()
        self._runs: list[sparse.csr_matrix] = []
        self.texts: list[list[str]] = []
        self.empty_cells = 0

    def _leading_text(self) -> re.Pattern[str] | None:
        """Matches the cells before the numbers, if the numbers fill the rest of a row."""
        count, mark = len(self._text_columns), re.escape(self._delimiter)
        if self._layout.values != list(range(count, self._width)):
            return None
        return re.compile(f'(?:"([^"]*)"|([^"{mark}]*)){mark}' * count)

    def read(self, lines: Iterator[tuple[int, str]]) -> None:
        waiting: list[tuple[int, str]] = []
        size, previous = 0, self._layout.first_line
        for number, line in lines:
            if number < self._layout.first_line:
                continue
            cut = self._cut_quickly(line) or self._cut(number, line, lines, number > previous + 1)
            if cut is None:
                continue
            self.texts.append(cut[0])
            waiting.append((number, cut[1]))
            size, previous = size + len(line), number
            if size >= RUN_CHARACTERS:
                self._convert(waiting)
                waiting, size = [], 0
        if waiting:
            self._convert(waiting)

    def matrix(self) -> sparse.csr_matrix:
        return sparse.vstack(self._runs, format="csr")

    def _cut_quickly(self, line: str) -> tuple[list[str], str] | None:
        """A row's text cells and its undivided numbers, if it is written in the usual way."""
        if self._leading is None or not (match := self._leading.match(line)):
            return None
        numbers, mark = line[match.end() :].rstrip("\n"), self._delimiter
        if '"' in numbers or not numbers.strip(mark + " "):
            return None
        extra = numbers.count(mark) + 1 - len(self._layout.values)
        if extra < 0 or not numbers.endswith(mark * extra):
            return None
        if mark == " " and "  " in f" {numbers} ":
            return None
        texts = [cell.strip() for cell in match.groups() if cell is not None]
        return texts, numbers[: len(numbers) - extra]

    def _cut(
        self, number: int, line: str, lines: Iterator[tuple[int, str]], after_gap: bool
    ) -> tuple[list[str], str] | None:
        row = split_row(number, line, lines, self._delimiter)
        if not row.width:
            return None
        if row.width == 1 and 0 in self._text_columns and (after_gap or row.cells[0][0] == "#"):
            log.warning("Left out line %d, a note with no numbers: %r.", number, row.cells[0][:60])
            return None
        stray = any(cell and at not in self._used for at, cell in enumerate(row.cells))
        if stray or len(row.cells) < self._width:
            cause = "Does a cell need quotes?" if stray else "Is the file truncated?"
            raise ValueError(
                f"line {number:,} has {row.width if stray else len(row.cells):,} fields, "
                f"but the table has {self._width:,} columns. {cause}"
            )
        joined = "\n".join([row.cells[at] for at in self._layout.values])
        if joined.count("\n") >= len(self._layout.values):
            raise ValueError(f"line {number:,} has a quote that is not closed.")
        numbers = joined.replace(self._delimiter, HIDDEN_DELIMITER).replace("\n", self._delimiter)
        return [row.cells[at] for at in self._text_columns], numbers

    def _convert(self, rows: list[tuple[int, str]]) -> None:
        # Numba is slow to import, and the other formats do without it.
        from countfactor.data.readers.table_scan import scan

        text = np.frombuffer("".join([f"{numbers}\n" for _, numbers in rows]).encode(), np.uint8)
        shape = len(rows), len(self._layout.values)
        indptr = np.zeros(shape[0] + 1, np.int32)
        columns, values = np.empty(shape[0] * shape[1], np.int32), np.empty(shape[0] * shape[1])
        others = np.empty(len(text), np.uint8)
        copied, pointed = scan(text, ord(self._delimiter), indptr[1:], columns, values, others)
        columns, values = columns[: indptr[-1]].copy(), values[: indptr[-1]].copy()
        self._numbers.saw_decimal_point |= pointed
        unread = np.flatnonzero(np.isnan(values))

        def place(which: int) -> str:
            line = rows[int(np.searchsorted(indptr, unread[which], side="right")) - 1][0]
            column, headings = self._layout.values[columns[unread[which]]], self._layout.headings
            name = f" ({headings[column]!r})" if headings else ""
            return f"line {line:,}, column {column + 1:,}{name}"

        values[unread] = self._numbers.convert(others[:copied].tobytes().decode(), place)
        empty = np.diff(np.flatnonzero(others[:copied] == ord("\n")), prepend=-1) == 1
        self.empty_cells += int(empty.sum())
        if self._empty_is_zero:
            values[unread[empty]] = 0
        run = sparse.csr_matrix((values, columns, indptr), shape=shape)
        run.eliminate_zeros()
        run.data = run.data.astype(narrowest(run.data[~np.isnan(run.data)]).dtype)
        self._runs.append(run)
