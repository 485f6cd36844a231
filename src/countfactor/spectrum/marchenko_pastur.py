"""The eigenvalues of pure noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# The 99th percentile of the Tracy-Widom law for real matrices.
_TRACY_WIDOM_99 = 2.0234


@dataclass(frozen=True)
class MarchenkoPastur:
    """Density √((x − a)(b − x)) / (2πσ²x) on [a, b] = σ²(√γ ∓ 1)², for γ = N/P ≥ 1.

    The limiting law of d²/P, where d is a singular value of N × P independent noise of
    variance σ².
    """

    ratio: float
    variance: float = 1.0

    @property
    def lower(self) -> float:
        return self.variance * (self.ratio**0.5 - 1) ** 2

    @property
    def upper(self) -> float:
        return self.variance * (self.ratio**0.5 + 1) ** 2

    def density(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, float)
        root = np.sqrt(np.maximum((x - self.lower) * (self.upper - x), 0))
        return root / np.where(root > 0, 2 * np.pi * self.variance * x, 1)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        share = (np.asarray(x, float) - self.lower) / (self.upper - self.lower)
        return self._cdf_at_angle(np.arccos(1 - 2 * np.clip(share, 0, 1)))

    def quantile(self, probability: ArrayLike) -> np.ndarray:
        probability = np.asarray(probability, float)
        angle = np.full(probability.shape, np.pi / 2)
        for halvings in range(2, 45):
            angle += np.sign(probability - self._cdf_at_angle(angle)) * np.pi / 2**halvings
        return self.lower + (self.upper - self.lower) * np.sin(angle / 2) ** 2

    def _cdf_at_angle(self, angle: np.ndarray) -> np.ndarray:
        """The distribution function at x = a + (b − a) sin²(angle / 2)."""
        root, sine = self.ratio**0.5, np.sin(angle)
        turn = np.arctan2(sine, root - np.cos(angle))
        return (angle + root * sine - (self.ratio - 1) * turn) / np.pi


def largest_noise_square(n: np.ndarray, p: np.ndarray) -> np.ndarray:
    """μ + 2.02 μ^½ (n′^−½ + p′^−½)^⅓, with μ = (√n′ + √p′)², n′ = n − ½ and p′ = p − ½.

    The largest squared singular value of n × p unit noise passes this once in a hundred times.
    """
    root_n, root_p = np.sqrt(n - 0.5), np.sqrt(p - 0.5)
    edge = root_n + root_p
    return edge**2 + _TRACY_WIDOM_99 * edge * np.cbrt(1 / root_n + 1 / root_p)
