"""The two passes that a side needs: the allocation of its counts, and its exposure."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from countfactor.backends.formula import Formula, Values, away_from_zero
from countfactor.backends.interface import Side
from countfactor.likelihoods.poisson import Allocation, Exposure
from countfactor.solvers.ebpmf.beliefs import Beliefs
from countfactor.solvers.parameters import Columns, Parameters, Placed
from countfactor.solvers.passes import Passes

# An entry stays above this, so that underflow cannot make it null.
_LEAST_COUNT = 1e-100


@dataclass(frozen=True)
class AuditedAllocation(Allocation):
    """Also sums the counts whose factors are all null, to which `Allocation` is lenient."""

    n_totals = 2

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        value, slope = super().terms(x, eta, scale, dispersion)
        return value, np.where(eta < away_from_zero(eta), x, 0.0), slope


class Shares(NamedTuple):
    """For each line: Σ x log Σₖ Bₖ, the counts where Σₖ Bₖ = 0, and Σ x Bₖ / Σₖ Bₖ."""

    log_sum: np.ndarray
    impossible: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of x ~ Poisson(`sizes`[i] · `multipliers`[batch, j] · η)."""

    passes: Passes
    dtype: type
    sizes: np.ndarray | None = None
    multipliers: np.ndarray | None = None
    of_rows: bool = True

    @property
    def across(self) -> Self:
        return replace(self, of_rows=not self.of_rows)

    def allocate(self, own: Beliefs, other: Beliefs) -> Shares:
        """For Bₖ = exp(E log lₖ + E log fₖ), leaving out both sides' `peak`."""
        shares = self.share(own.geometric(self.dtype), other.geometric(self.dtype))
        np.copyto(shares.counts, 0.0, where=own.null)
        return shares

    def share(self, own: np.ndarray, other: np.ndarray) -> Shares:
        """For B = own · other, each lines × factors."""
        totals, gradient = self._sums(AuditedAllocation(), own, other)
        counts = np.ascontiguousarray((own * gradient).T, dtype=np.float64)
        least = _LEAST_COUNT * counts.any(axis=0)
        return Shares(totals[:, 0], totals[:, 1], np.maximum(counts, least))

    def exposure(self, other_mean: np.ndarray) -> np.ndarray:
        """The other side's means, summed over each line's observed entries."""
        rank, count = len(other_mean), self.passes.matrix.shape[0 if self.of_rows else 1]
        if self.passes.matrix.summary.weighted or self.multipliers is not None:
            other = np.ascontiguousarray(other_mean.T)
            gradient = self._sums(Exposure(), np.ones((count, rank)), other)[1]
            # Missing entries are subtracted from the sum over all, which leaves its rounding.
            exposure = np.ascontiguousarray(gradient.T)
            return exposure * (exposure > 1e-12 * self._full_exposure(other_mean))
        return np.broadcast_to(self._full_exposure(other_mean), (rank, count)).copy()

    def place(self, own: np.ndarray, other: np.ndarray) -> Placed:
        return self.passes.place(self.parameters(own, other))

    def parameters(self, own: np.ndarray, other: np.ndarray) -> Parameters:
        rows, columns = (own, other) if self.of_rows else (other, own)
        return Parameters(Side(rows, self.sizes), Columns(columns, None, self.multipliers))

    def take_rows(self, rows: np.ndarray) -> Self:
        passes = self.passes
        batches = None if passes.batches is None else passes.batches[rows]
        passes = Passes.over(passes.matrix.take_rows(rows), passes.backend, batches)
        return replace(self, passes=passes, sizes=None if self.sizes is None else self.sizes[rows])

    def _full_exposure(self, other_mean: np.ndarray) -> np.ndarray:
        if self.sizes is None:
            return other_mean.sum(axis=1, keepdims=True)
        if self.of_rows:
            return other_mean.sum(axis=1, keepdims=True) * self.sizes
        return other_mean @ self.sizes[:, None]

    def _sums(self, formula: Formula, own: np.ndarray, other: np.ndarray) -> tuple[Any, Any]:
        sums = self.passes.row_sums if self.of_rows else self.passes.column_sums
        return sums(formula, self.place(own, other), order=1)
