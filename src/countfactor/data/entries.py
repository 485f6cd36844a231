"""The stored entries of a sparse matrix, compressed along its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Entries:
    """CSR arrays with sorted, unique indices and an optional weight for each stored entry.

    An entry that is not stored is a zero of weight 1. A missing entry is a stored zero of
    weight 0, so nothing about its value survives.
    """

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    width: int

    @classmethod
    def from_csr(cls, csr: sparse.csr_array, weights: np.ndarray | None = None) -> Self:
        """Wrap a canonical CSR array, in which a stored NaN is a missing entry."""
        values, missing = csr.data, np.isnan(csr.data)
        if missing.any():
            values = np.where(missing, 0, values)
            weights = np.where(missing, 0, np.float32(1) if weights is None else weights)
        return cls(
            csr.indptr.astype(np.int32, copy=False),
            csr.indices.astype(np.int32, copy=False),
            narrowest(values),
            None if weights is None else narrowest(weights),
            csr.shape[1],
        )

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        weighted = any(part.weights is not None for part in parts)
        return cls(
            lengths.cumsum(dtype=np.int32),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.weights_or_ones() for part in parts]) if weighted else None,
            parts[0].width,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.width

    @property
    def lengths(self) -> np.ndarray:
        """How many entries each row stores."""
        return np.diff(self.indptr)

    def row_indices(self) -> np.ndarray:
        """The row of each stored entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), self.lengths)

    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.values), np.float32) if self.weights is None else self.weights

    def csr(self, values: np.ndarray | None = None) -> sparse.csr_array:
        """A SciPy view of the values, or of other numbers at the same places."""
        data = self.values if values is None else values
        return sparse.csr_array((data, self.indices, self.indptr), shape=self.shape)

    def with_values(self, values: np.ndarray) -> Self:
        return replace(self, values=values)

    def transposed(self) -> Self:
        return self._rearranged(lambda csr: csr.T.tocsr())

    def take_rows(self, rows: np.ndarray) -> Self:
        return self._rearranged(lambda csr: csr[rows])

    def take_columns(self, columns: np.ndarray) -> Self:
        return self._rearranged(lambda csr: csr[:, columns].sorted_indices())

    def row_range(self, rows: slice) -> Self:
        """A run of rows, sharing memory with these."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        weights = None if self.weights is None else self.weights[stored]
        return type(self)(
            indptr - indptr[0], self.indices[stored], self.values[stored], weights, self.width
        )

    def _rearranged(self, move: Callable[[sparse.csr_array], sparse.csr_array]) -> Self:
        weights = None if self.weights is None else move(self.csr(self.weights)).data
        moved = move(self.csr())
        indptr, indices = (a.astype(np.int32, copy=False) for a in (moved.indptr, moved.indices))
        return type(self)(indptr, indices, moved.data, weights, moved.shape[1])


def narrowest(values: np.ndarray) -> np.ndarray:
    """The values as float32 if that loses nothing, else as float64."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
    small = values.dtype.kind in "biu" and np.abs(single).max(initial=0) < 1 << 24
    if single is values or small or np.array_equal(single, values):
        return single
    return values.astype(np.float64, copy=False)
