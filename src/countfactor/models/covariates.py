"""Known numbers for each row, which every feature depends on through its own coefficients."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from countfactor.data.matrix import Matrix
from countfactor.models.row_arguments import in_row_order

# At this spread, the ridge on a coefficient only keeps a rare feature's from being infinite.
_SPREAD = 10.0


@dataclass(frozen=True)
class Covariates:
    """The solver sees (values - centre) / unit, so that the user's units change nothing."""

    values: np.ndarray
    centre: Any = 0.0
    unit: Any = 1.0

    @classmethod
    def standardised(cls, values: np.ndarray) -> Self:
        varies = np.ptp(values, axis=0) > 0
        return cls(
            values, values.mean(axis=0), np.where(varies, values.std(axis=0) / _SPREAD, np.inf)
        )

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def design(self) -> np.ndarray:
        """With a last column of ones, for the intercept."""
        return np.column_stack([(self.values - self.centre) / self.unit, np.ones(len(self.values))])


def checked_covariates(covariates: Any, matrix: Matrix, count: int | None = None) -> np.ndarray:
    """An n × q float64 array. With `count`, q must be that."""
    n = matrix.shape[0]
    try:
        given = np.empty((n, 0)) if covariates is None else in_row_order(covariates, matrix)
        table = np.column_stack([np.array(given, dtype=np.float64)])
    except (TypeError, ValueError) as error:
        raise ValueError(f"covariates must be numeric ({error}); give labels as batch.") from None
    if table.ndim != 2 or len(table) != n:
        raise ValueError(f"covariates must have {n:,} rows, like X, but have shape {table.shape}.")
    if not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise ValueError(f"covariates must be finite, but are not at row {row}, column {column}.")
    if count is not None and table.shape[1] != count:
        raise ValueError(f"The model was fitted with {count} covariates, not {table.shape[1]}.")
    return table
