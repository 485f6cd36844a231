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

    def __sizeof__(self) -> int:
        # Dask sends a task to the worker that holds the most of its input.
        return 16 * len(self.by_row.values) + 4 * sum(self.by_row.shape)

    def __reduce__(self) -> tuple:
        return MemoryBlock, (self.by_row,)
