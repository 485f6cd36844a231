"""Weighted sums over a matrix's observed entries, along either axis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from countfactor.backends.interface import Backend
from countfactor.data.block import Block
from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix
from countfactor.data.spread import PerRow, RowStore, rowwise, summed

ROWS, COLUMNS = 0, 1


@dataclass(frozen=True)
class Observed:
    """Values y with weights w. A line is a row or a column, and j runs along it.

    Tables have one row for each vector, so that a result has a column for each line of `axis`.
    A sum with weights is the sum without them less the shortfall 1 − w, which is sparse.
    """

    # The nonzeros of w·y, with their weights.
    values: Matrix
    shortfall: Matrix | None
    backend: Backend
    # A known multiple of each row's precision.
    row_gain: PerRow
    # Holds whatever has a number for each row, unless that is in this process.
    store: RowStore | None = None

    @classmethod
    def of(cls, matrix: Matrix, backend: Backend, row_gain: np.ndarray | None = None) -> Self:
        gain = np.ones(matrix.shape[0]) if row_gain is None else row_gain
        if not matrix.summary.weighted:
            return cls(matrix, None, backend, gain)
        return cls(matrix.derive(_weighted), matrix.derive(_shortfall), backend, gain)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def placed(self, axis: int, vector: Any) -> PerRow:
        """A number for each line, where the other such numbers are."""
        return self.store.put(vector) if self.store and axis == ROWS else vector

    def ones(self, axis: int) -> PerRow:
        return rowwise(np.ones_like, self.row_gain) if axis == ROWS else np.ones(self.shape[axis])

    def gain(self, axis: int) -> PerRow | float:
        return self.row_gain if axis == ROWS else 1.0

    def times(self, axis: int, table: PerRow) -> PerRow:
        """Σ_j w·y·table[:, j]."""
        return self._along(self.values, axis, table)

    def weighing(self, axis: int, table: PerRow) -> PerRow:
        """Σ_j w·table[:, j]; a single column stands for all lines if they have the same sums."""
        totals = summed(np.sum, table, 1)[:, None]
        if self.shortfall is None:
            return totals
        return totals - self._along(self.shortfall, axis, table)

    def squares(self, axis: int, vector: PerRow) -> PerRow:
        """Σ_j w·y²·vector[j]."""
        return self._along(self.values, axis, vector[None], squared=True)[0]

    @cached_property
    def counts(self) -> tuple[PerRow, ...]:
        """Σ_j w for each row, and for each column."""
        return tuple(
            np.maximum(self.weighing(axis, self.ones(1 - axis)[None])[0], 0) * self.ones(axis)
            for axis in (ROWS, COLUMNS)
        )

    @cached_property
    def total_weight(self) -> float:
        return float(summed(np.sum, self.counts[ROWS]))

    def take_rows(self, rows: np.ndarray) -> Self:
        if len(rows) == self.shape[0]:
            return self
        shortfall = self.shortfall and self.shortfall.take_rows(rows)
        return type(self)(self.values.take_rows(rows), shortfall, self.backend, self.row_gain[rows])

    def _along(self, matrix: Matrix, axis: int, table: PerRow, squared: bool = False) -> PerRow:
        home, options = self.store or matrix, {"backend": self.backend, "squared": squared}
        if axis == ROWS:
            table = np.ascontiguousarray(table.T)
            parts = matrix.runner.map(_product, matrix.blocks, table=table, axis=axis, **options)
            return rowwise(np.ascontiguousarray, home.join(parts).T)
        pieces = home.split(rowwise(np.ascontiguousarray, table.T))
        total = matrix.runner.total(_product, matrix.blocks, pieces, axis=axis, **options)
        return np.ascontiguousarray(total.T)


def _product(
    block: Block, table: np.ndarray, axis: int, backend: Backend, squared: bool
) -> np.ndarray:
    entries = block.by_row if axis == ROWS else block.by_column
    if not table.shape[1]:
        return np.empty((entries.shape[0], 0))
    if squared:
        squares = np.square(entries.values, dtype=np.float64)
        if entries.weights is not None:
            squares /= entries.weights
        entries = entries.with_values(squares)
    return backend.to_host(backend.product(entries, backend.to_device(table)))


def _weighted(block: Block) -> Entries:
    entries = block.by_row
    kept = _where(entries, entries.values != 0)
    if kept.weights is None or (kept.weights == 1).all():
        return replace(kept, weights=None)
    return kept.with_values(np.multiply(kept.values, kept.weights, dtype=np.float64))


def _shortfall(block: Block) -> Entries:
    kept = _where(block.by_row, block.by_row.weights_or_ones() != 1)
    weights = kept.weights_or_ones()
    exact = weights.astype(np.float64) if weights.any() else weights
    return replace(kept, values=1 - exact, weights=None)


def _where(entries: Entries, wanted: np.ndarray) -> Entries:
    places = np.flatnonzero(wanted)
    return Entries(
        np.searchsorted(places, entries.indptr).astype(np.int32),
        entries.indices[places],
        entries.values[places],
        None if entries.weights is None else entries.weights[places],
        entries.width,
    )
