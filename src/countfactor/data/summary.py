"""Totals of a matrix that every model asks for, gathered in one pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countfactor.data.block import Block

_ENTRIES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Summary:
    """Sums over the observed entries. Summaries of blocks add up to that of the matrix."""

    stored: int
    missing: int
    fractional: int
    weighted: bool
    # Whether any weight is neither 0 nor 1.
    graded: bool
    total: float
    sum_of_squares: float

    @classmethod
    def of(cls, block: Block) -> Self:
        entries = block.by_row
        fractional, total, squares = 0, 0.0, 0.0
        for start in range(0, len(entries.values), _ENTRIES_AT_ONCE):
            values = entries.values[start : start + _ENTRIES_AT_ONCE]
            fractional += int(np.count_nonzero(values != np.rint(values)))
            wide = values.astype(np.float64, copy=False)
            total += float(wide.sum())
            squares += float(np.einsum("i,i", wide, wide))
        weights = entries.weights
        missing = 0 if weights is None else int(np.count_nonzero(weights == 0))
        weighted = weights is not None
        graded = weighted and int(np.count_nonzero(weights != 1)) > missing
        return cls(len(entries.values), missing, fractional, weighted, graded, total, squares)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.stored + other.stored,
            self.missing + other.missing,
            self.fractional + other.fractional,
            self.weighted or other.weighted,
            self.graded or other.graded,
            self.total + other.total,
            self.sum_of_squares + other.sum_of_squares,
        )
