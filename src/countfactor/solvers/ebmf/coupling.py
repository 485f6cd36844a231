"""What one side's update needs to know of the other side and of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countfactor.solvers.ebmf.observed import Observed
from countfactor.solvers.ebmf.state import NEGLIGIBLE, Half


@dataclass(frozen=True)
class Coupling:
    """Sums along the lines of `axis`, weighted by w and by the precisions τ of the `other` side."""

    data: Observed
    axis: int
    other: Half

    @cached_property
    def precision(self) -> np.ndarray:
        return self.data.gain(1 - self.axis) / self.other.noise

    def targets(self, first: int = 0) -> np.ndarray:
        """Σ_j wτ·y·E f_k, for each factor from `first` on."""
        return self.data.times(self.axis, self.other.means[first:] * self.precision)

    def strip(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Σ_j wτ·E f_k·E f_l for each l < k, and the curvature Σ_j wτ·E f_k².

        Missing entries give each line a Gram matrix of its own. A strip at a time, those never
        take more memory than the factors do.
        """
        vector, earlier = self.other.vectors[k], self.other.means[:k]
        weighted, squared = self.precision * vector.mean, self.precision * vector.second_moment
        cross, curvature = earlier @ weighted, squared.sum(keepdims=True)
        if self.data.shortfall is None:
            return cross[:, None], curvature
        # Factors that share no line, as batches do, need no sum.
        partners = np.flatnonzero(cross)
        sums = self.data.weighing(self.axis, np.vstack([earlier[partners] * weighted, squared]))
        strip = np.zeros((k, sums.shape[1]))
        strip[partners] = sums[:-1]
        return strip, np.where(sums[-1] > NEGLIGIBLE * curvature, sums[-1], 0.0)


def overlap(strip: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Σ_l strip[l]·means[l]."""
    return strip[:, 0] @ means if strip.shape[1] == 1 else np.einsum("ki,ki->i", strip, means)


def normal_means(
    target: np.ndarray, curvature: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(x, s) with log N(x; θ, s²) = precision·(target·θ − curvature·θ²/2) + a constant."""
    information = curvature * precision
    seen = information > 1e-150
    x = np.divide(target, curvature, out=np.zeros(len(target)), where=seen)
    return x, np.divide(1.0, np.sqrt(information), out=np.full(len(x), np.inf), where=seen)
