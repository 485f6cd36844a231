"""A run of rows of the matrix, readable along either axis."""

from functools import cached_property
from typing import Protocol

from countfactor.data.entries import Entries


class Block(Protocol):
    @property
    def by_row(self) -> Entries: ...

    @property
    def by_column(self) -> Entries:
        """The transpose of `by_row`."""


class MemoryBlock:
    def __init__(self, by_row: Entries) -> None:
        self.by_row = by_row

    @cached_property
    def by_column(self) -> Entries:
        return self.by_row.transposed()
