"""What a prior says about a set of observations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from countfactor.priors.prior import Prior


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of each θᵢ under one prior."""

    prior: "Prior"
    log_likelihood: float
    """Σ log p(xᵢ), every constant included. An observation without information adds 0."""
    kl: float
    """Σ KL(posteriorᵢ ‖ prior), which is never negative."""
    mean: np.ndarray
    variance: np.ndarray

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @property
    def second_moment(self) -> np.ndarray:
        return self.variance + self.mean**2


class Moments(NamedTuple):
    """Arrays with one value for each observation."""

    log_marginal: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    mean_log: np.ndarray | None = None
    """E log θ, for Poisson means only."""
