"""A multiplier for each feature in each batch."""

from dataclasses import dataclass, replace

import numpy as np

from countfactor.backends.formula import Formula, Values
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.solvers.parameters import Placed
from countfactor.solvers.passes import Passes


@dataclass(frozen=True)
class Balance(Formula):
    """Sums `Likelihood.balance`, whose first term is the polynomial of a sparse likelihood."""

    likelihood: Likelihood
    n_totals = 2

    @property
    def sparse(self) -> bool:  # type: ignore[override]
        return self.likelihood.sparse

    @property
    def scale_power(self) -> int:  # type: ignore[override]
        return self.likelihood.scale_power

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        return self.likelihood.balance(x, self.likelihood.mean(eta, scale), dispersion)

    def terms_at_zero(self, eta: Values, scale: Values, dispersion: Values) -> tuple:
        if self.sparse:
            return super().terms_at_zero(eta, scale, dispersion)
        return self.terms(0.0, eta, scale, dispersion)[0], 0.0

    def polynomial(self) -> tuple[Values, Values]:
        return self.likelihood.polynomial()


@dataclass(frozen=True)
class Multipliers:
    """A gamma prior with mode 1 keeps a feature that a batch never shows from a rate of zero.

    It is worth one entry of the size `unit`. In a fit, a feature's multipliers average 1 over
    the rows; otherwise they would trade slowly with its factors. For new rows, the first `known`
    batches are left as they are and the others are free.
    """

    likelihood: Likelihood
    unit: float
    known: int | None = None
    every: int = 1

    def improved(self, passes: Passes, placed: Placed, length: float) -> Placed:
        current = passes.backend.to_host(placed.columns.multipliers)
        totals = passes.column_totals_by_batch(Balance(self.likelihood), placed)
        fitted, observed = np.maximum(totals, 0).transpose(2, 0, 1)
        observed, exposure = observed + self._strength, fitted / current + self._strength
        if self.known is None:
            sizes = np.bincount(
                passes.block_batches, [len(rows) for rows in passes.matrix.rows], len(current)
            )
            best = _averaging_one(observed, exposure, (sizes / sizes.sum())[:, None])
        else:
            best = np.vstack([current[: self.known], (observed / exposure)[self.known :]])
        multipliers = passes.backend.to_device(current + length * (best - current))
        return replace(placed, columns=replace(placed.columns, multipliers=multipliers))

    def loss(self, passes: Passes, placed: Placed) -> float:
        multipliers: Values = placed.columns.multipliers
        surprise = float((multipliers - 1 - np.log(multipliers)).sum())
        return self.likelihood.scale_power * self._strength * surprise

    @property
    def _strength(self) -> float:
        return self.likelihood.balance(self.unit, self.unit, 0.0)[1]


def _averaging_one(observed: np.ndarray, exposure: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """observed / (exposure + λ·shares), with each column's λ such that Σ shares · that = 1."""
    # From this λ, where one batch alone averages 1, Newton's method on 1/average is monotone.
    price = (observed - exposure / np.maximum(shares, 1e-12)).max(axis=0)
    for _ in range(8):
        denominator = np.maximum(exposure + price * shares, observed * shares)
        multipliers = observed / denominator
        average = (shares * multipliers).sum(axis=0)
        price += average * (average - 1) / (shares**2 * multipliers / denominator).sum(axis=0)
    return multipliers / average
