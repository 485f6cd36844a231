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

    It is worth one entry of the size `unit`. The first `frozen` batches are left as they are.
    """

    likelihood: Likelihood
    unit: float
    frozen: int = 0
    every: int = 2

    def improved(self, passes: Passes, placed: Placed, length: float) -> Placed:
        current = passes.backend.to_host(placed.columns.multipliers)  # type: ignore[arg-type]
        totals = passes.column_totals_by_batch(Balance(self.likelihood), placed)
        fitted, observed = np.maximum(totals, 0).transpose(2, 0, 1)
        best = (observed + self._strength) / (fitted / current + self._strength)
        best[: self.frozen] = current[: self.frozen]
        multipliers = passes.backend.to_device(current * (best / current) ** length)
        return replace(placed, columns=replace(placed.columns, multipliers=multipliers))

    def loss(self, passes: Passes, placed: Placed) -> float:
        multipliers: Values = placed.columns.multipliers
        surprise = float((multipliers - 1 - np.log(multipliers)).sum())
        return self.likelihood.scale_power * self._strength * surprise

    @property
    def _strength(self) -> float:
        return self.likelihood.balance(self.unit, self.unit, 0.0)[1]
