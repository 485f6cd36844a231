"""Weighted sums over a matrix's observed entries, along either axis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from countfactor.backends.interface import Backend
from countfactor.backends.products import Products
from countfactor.data.block import Block
from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix

ROWS, COLUMNS = 0, 1


@dataclass(frozen=True)
class Observed:
    """Values y with weights w. A line is a row or a column, and j runs along it.

    Tables have one row for each vector, so that a result has a column for each line of `axis`.
    A sum with weights is the sum without them less the shortfall 1 − w, which is sparse.
    """

    # The nonzeros of w·y, with their weights.
    values: Products
    shortfall: Products | None
    # A known multiple of each row's precision.
    row_gain: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, backend: Backend, row_gain: np.ndarray | None = None) -> Self:
        gain = np.ones(matrix.shape[0]) if row_gain is None else row_gain
        if not matrix.summary.weighted:
            return cls(Products(matrix, backend), None, gain)
        values, shortfall = (Products(matrix.derive(f), backend) for f in (_weighted, _shortfall))
        return cls(values, shortfall, gain)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.matrix.shape

    def gain(self, axis: int) -> np.ndarray | float:
        return self.row_gain if axis == ROWS else 1.0

    def times(self, axis: int, table: np.ndarray) -> np.ndarray:
        """Σ_j w·y·table[:, j]."""
        return _along(self.values, axis, table)

    def weighing(self, axis: int, table: np.ndarray) -> np.ndarray:
        """Σ_j w·table[:, j]; a single column stands for all lines if they have the same sums."""
        totals = table.sum(axis=1, keepdims=True)
        if self.shortfall is None:
            return totals
        return totals - _along(self.shortfall, axis, table)

    def squares(self, axis: int, vector: np.ndarray) -> np.ndarray:
        """Σ_j w·y²·vector[j]."""
        matrix, backend = self.values.matrix, self.values.backend
        if axis == ROWS:
            parts = matrix.runner.map(
                _squares, matrix.blocks, vector=vector, axis=axis, backend=backend
            )
            return matrix.join(parts)
        return matrix.runner.total(
            _squares, matrix.blocks, matrix.split(vector), axis=axis, backend=backend
        )

    @cached_property
    def counts(self) -> tuple[np.ndarray, ...]:
        """Σ_j w for each row, and for each column."""
        return tuple(
            np.maximum(self.weighing(axis, np.ones((1, length)))[0], np.zeros(lines))
            for axis, (lines, length) in enumerate((self.shape, self.shape[::-1]))
        )

    def take_rows(self, rows: np.ndarray) -> Self:
        if len(rows) == self.shape[0]:
            return self
        values, shortfall = (
            part and replace(part, matrix=part.matrix.take_rows(rows))
            for part in (self.values, self.shortfall)
        )
        return type(self)(values or self.values, shortfall, self.row_gain[rows])


def _along(products: Products, axis: int, table: np.ndarray) -> np.ndarray:
    if not len(table):
        return np.empty((0, products.matrix.shape[axis]))
    multiply = products.times if axis == ROWS else products.transposed_times
    return np.ascontiguousarray(multiply(np.ascontiguousarray(table.T)).T)


def _squares(block: Block, vector: np.ndarray, axis: int, backend: Backend) -> np.ndarray:
    entries = block.by_row if axis == ROWS else block.by_column
    squares = np.square(entries.values, dtype=np.float64)
    if entries.weights is not None:
        squares /= entries.weights
    table = backend.to_device(vector[:, None])
    return backend.to_host(backend.product(entries.with_values(squares), table))[:, 0]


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
