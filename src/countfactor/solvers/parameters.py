"""The parameters of a factorization: as plain arrays, and as laid out beside the blocks."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from countfactor.backends.formula import Values
from countfactor.backends.interface import Side
from countfactor.data.runner import PerBlock


@dataclass(frozen=True)
class Columns:
    """The features' side: p × K factors, a dispersion each, and batches × p multipliers."""

    factors: Values
    dispersion: Values = None
    multipliers: Values = None

    def side(self, batch: int) -> Side:
        scale = None if self.multipliers is None else self.multipliers[batch]
        return Side(self.factors, scale, self.dispersion)


@dataclass(frozen=True)
class Parameters:
    """NumPy arrays in this process, with the rows in the matrix's order."""

    rows: Side
    columns: Columns

    @property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.factors, self.columns.factors

    def with_factors(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        return type(self)(replace(self.rows, factors=rows), replace(self.columns, factors=columns))

    def astype(self, dtype: Any) -> Self:
        return self.with_factors(
            np.ascontiguousarray(self.rows.factors, dtype),
            np.ascontiguousarray(self.columns.factors, dtype),
        )


@dataclass(frozen=True)
class Placed:
    """Parameters where the work is done: on the backend's device, a `Side` beside each block."""

    rows: PerBlock
    columns: Columns


def convert(arrays: Any, function: Any) -> Any:
    """Apply a function to every array of a `Side` or of `Columns`."""
    return type(arrays)(*(a if a is None else function(a) for a in vars(arrays).values()))
