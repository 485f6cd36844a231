"""The arguments of `fit` and `transform` that describe the data, validated together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from countfactor.data.matrix import Matrix
from countfactor.models.covariates import Covariates
from countfactor.solvers.margins import Marginals
from countfactor.solvers.passes import Passes

# A larger matrix gets its start from a sample of rows with about this many stored entries.
SAMPLE_ENTRIES = 1 << 22
# For each of them, with the copies that gathering them and searching for a start make.
_START_BYTES = 60


@dataclass(frozen=True)
class Observations:
    marginals: Marginals
    # The mean of each feature in a row of depth 1.
    feature_means: np.ndarray
    size_factors: np.ndarray | None = None
    batch_labels: pd.Index | None = None
    covariates: Covariates | None = None
    # The batches' multipliers, where they are settled before the fit.
    multipliers: np.ndarray | None = None
    # Whether a start should be random, as a restart's is, rather than the best guess.
    exploring: bool = False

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

    def sample(self, rng: np.random.Generator, least_rows: int) -> Self:
        """A random share of the rows; or these, if a share would save little."""
        n, stored = self.matrix.shape[0], self.matrix.summary.stored
        count = max(least_rows, int(n * SAMPLE_ENTRIES / max(stored, 1)))
        if 2 * count > n:
            return self
        rows = np.sort(rng.choice(n, count, replace=False))

        def taken(per_row: np.ndarray | None) -> np.ndarray | None:
            return None if per_row is None else per_row[rows]

        matrix = self.matrix.take_rows(rows).compacted(_START_BYTES)
        passes = Passes.over(matrix, self.passes.backend, taken(self.passes.batches))
        return replace(
            self,
            marginals=Marginals(passes),
            size_factors=taken(self.size_factors),
            covariates=self.covariates and self.covariates.take(rows),
        )
