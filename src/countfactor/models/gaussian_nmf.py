"""Non-negative matrix factorization by least squares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from countfactor.likelihoods.gaussian import Gaussian
from countfactor.models.non_negative import NonNegative
from countfactor.models.observations import Observations
from countfactor.solvers.parameters import Placed


@dataclass(eq=False, repr=False)
class GaussianNMF(NonNegative):
    """Minimises ½ Σ (x - η)², with η = `embedding_` @ `components_` and both non-negative.

    `log_likelihood_` is that of normal errors with one variance, `noise_variance_`, the mean
    squared error. `l1` and `l2` are added to half the squared error.

    See `Factorization` for the shared parameters and attributes.
    """

    takes_counts = False
    if TYPE_CHECKING:
        noise_variance_: float = field(init=False)

    def _likelihood(self) -> Gaussian:
        return Gaussian()

    def _objective(self, data: Observations) -> Callable[[float], float]:
        weight = data.marginals.observed_weight
        return lambda loss: -0.5 * weight * (np.log(2 * np.pi * _variance(data, loss)) + 1)

    def _evidence(self, data: Observations, placed: Placed, loss: float) -> dict[str, Any]:
        log_likelihood = float(self._objective(data)(loss))
        return {"log_likelihood_": log_likelihood, "noise_variance_": _variance(data, loss)}

    def _log_likelihood(self, data: Observations, placed: Placed, loss: float) -> float:
        weight, variance = data.marginals.observed_weight, self.noise_variance_
        return float(-0.5 * weight * np.log(2 * np.pi * variance) - loss / variance)

    def _dispersion_at(self, rows: np.ndarray, columns: np.ndarray) -> float:
        return self.noise_variance_


def _variance(data: Observations, loss: float) -> float:
    """The mean squared error, kept above rounding so that an exact fit has a finite likelihood."""
    n, p = data.matrix.shape
    least = 1e-14 * data.matrix.summary.sum_of_squares / (n * p)
    return max(2 * loss / data.marginals.observed_weight, least)
