"""The arguments of `fit` and `transform` that describe the data, validated together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from countfactor.data.matrix import Matrix
from countfactor.solvers.margins import Marginals
from countfactor.solvers.passes import Passes

# A larger matrix gets its start from a sample of rows with about this many stored entries.
SAMPLE_ENTRIES = 1 << 22
MOST_BATCHES = 10_000


@dataclass(frozen=True)
class Observations:
    marginals: Marginals
    # The mean of each feature in a row of depth 1.
    feature_means: np.ndarray
    size_factors: np.ndarray | None = None
    batch_labels: pd.Index | None = None
    covariates: np.ndarray | None = None

    @property
    def passes(self) -> Passes:
        return self.marginals.passes

    @property
    def matrix(self) -> Matrix:
        return self.passes.matrix

    @cached_property
    def depths(self) -> np.ndarray:
        """Each row's total over the mean total. An empty row gets a small positive number."""
        depths = self.marginals.depths(self.feature_means)
        return np.where(depths > 0, depths, 1e-3 / max(1.0, self.feature_means.sum()))

    @property
    def relative_depths(self) -> np.ndarray:
        """The part of each row's depth that its size factor leaves to the factors."""
        return self.depths if self.size_factors is None else self.depths / self.size_factors

    @cached_property
    def dtype(self) -> type:
        """float32, unless its rounding of the loss could be seen by the stopping rule."""
        summary = self.matrix.summary
        shallow = np.sqrt(summary.sum_of_squares) < 0.02 * summary.stored
        ordinary = self.typical_value > 1e-3 and not summary.graded
        sized = self.size_factors is None or np.abs(np.log10(self.size_factors)).max() < 8
        return np.float32 if shallow and ordinary and sized and summary.stored > 5e4 else np.float64

    @property
    def typical_value(self) -> float:
        summary = self.matrix.summary
        return summary.total / max(1, summary.stored - summary.missing)

    def sample(self, rng: np.random.Generator, least_rows: int) -> tuple[Self, np.ndarray | None]:
        """A random share of the rows, in memory, and which they are; None stands for all."""
        n, stored = self.matrix.shape[0], self.matrix.summary.stored
        count = max(least_rows, int(n * SAMPLE_ENTRIES / max(stored, 1)))
        if 2 * count > n:
            return self, None
        rows = np.sort(rng.choice(n, count, replace=False))

        def taken(per_row: np.ndarray | None) -> np.ndarray | None:
            return None if per_row is None else per_row[rows]

        matrix = self.matrix.take_rows(rows).in_memory()
        passes = Passes.over(matrix, self.passes.backend, taken(self.passes.batches))
        sample = replace(
            self,
            marginals=Marginals(passes),
            size_factors=taken(self.size_factors),
            covariates=taken(self.covariates),
        )
        return sample, rows


def checked_size_factors(size_factors: Any, matrix: Matrix) -> np.ndarray:
    try:
        values = np.array(_per_row("size_factors", size_factors, matrix), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"size_factors cannot be used: {error}") from None
    wrong = ~(np.isfinite(values) & (values > 0))
    if wrong.any():
        row = int(np.argmax(wrong))
        raise ValueError(
            f"size_factors must be positive and finite, but row {row} has {values[row]:g}."
        )
    return values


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


def coded_batches(
    batch: Any, matrix: Matrix, known: pd.Index | None = None
) -> tuple[np.ndarray, pd.Index]:
    """Each row's code, and the labels. Known labels keep their codes, and new ones follow."""
    labels = pd.Index(_per_row("batch", batch, matrix))
    if labels.hasnans:
        raise ValueError(f"batch has a missing label, at row {int(np.argmax(labels.isna()))}.")
    names = labels.unique() if known is None else known.append(labels).unique()
    if len(names) > MOST_BATCHES:
        raise ValueError(
            f"batch has {len(names):,} different labels; the limit is {MOST_BATCHES:,}."
        )
    return names.get_indexer(labels), names


def in_row_order(values: Any, matrix: Matrix) -> Any:
    """Reorder a pandas object whose index holds the matrix's row names in another order."""
    names = matrix.sample_names
    if not isinstance(values, pd.Series | pd.DataFrame) or names is None:
        return values
    index = values.index
    if index.equals(names) or len(index) != len(names) or not (index.is_unique and names.is_unique):
        return values
    return values.loc[names] if names.isin(index).all() else values


def _per_row(name: str, values: Any, matrix: Matrix) -> np.ndarray:
    values = in_row_order(values, matrix)
    # As objects, a missing label in a list of strings does not turn into the string "nan".
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.shape != matrix.shape[:1]:
        raise ValueError(
            f"{name} must have one value for each of the {matrix.shape[0]:,} rows, "
            f"but has shape {array.shape}."
        )
    return array
