"""What one side's update needs to know of the other side and of the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countfactor.data.spread import PerRow, rowwise, totals
from countfactor.solvers.ebmf.observed import Observed
from countfactor.solvers.ebmf.state import NEGLIGIBLE, Half

_LEAST_INFORMATION = 1e-150


@dataclass(frozen=True)
class Coupling:
    """Sums along the lines of `axis`, weighted by w and by the precisions τ of the `other` side.

    They are for the factors from `first` on.
    """

    data: Observed
    axis: int
    other: Half
    first: int = 0

    @cached_property
    def precision(self) -> PerRow:
        return self.data.gain(1 - self.axis) / self.other.noise

    def targets(self) -> PerRow:
        """Σ_j wτ·y·E f_k."""
        return self.data.times(self.axis, self.other.means[self.first :] * self.precision)

    def strip(self, k: int) -> tuple[PerRow, PerRow]:
        """Σ_j wτ·E f_k·E f_l for each l < k, and the curvature Σ_j wτ·E f_k².

        Missing entries give each line a Gram matrix of its own. A strip at a time, those never
        take more memory than the factors do.
        """
        full = self._full_strips[k - self.first]
        if self.data.shortfall is None:
            return full[:k, None], full[k:]
        # Factors that share no line, as batches do, need no sum.
        partners, vector = np.flatnonzero(full[:k]), self.other.vectors[k]
        terms = self.other.means[partners], vector.mean, vector.second_moment, self.precision
        sums = self.data.weighing(self.axis, rowwise(_strip_terms, *terms))
        return rowwise(_filled_strip, sums, partners, full, results=2)

    def gram(self) -> PerRow:
        """Every strip at once, K × K × lines. A single line stands for all if they agree."""
        strips = (self.strip(k) for k in range(len(self.other.vectors)))
        return rowwise(_symmetric, *(part for strip in strips for part in strip))

    @cached_property
    def _full_strips(self) -> Sequence[np.ndarray]:
        """Each strip and then its curvature, were every weight 1."""
        means, vectors = self.other.means, self.other.vectors[self.first :]
        return totals(
            *(
                rowwise(_full_strip, means[:k], vector.mean, vector.second_moment, self.precision)
                for k, vector in enumerate(vectors, self.first)
            )
        )


def _symmetric(*parts: np.ndarray) -> np.ndarray:
    rank = len(parts) // 2
    gram = np.empty((rank, rank, len(parts[1]) if rank else 1))
    for k in range(rank):
        gram[k, :k] = gram[:k, k] = parts[2 * k]
        gram[k, k] = parts[2 * k + 1]
    return gram


def _full_strip(
    earlier: np.ndarray, mean: np.ndarray, second_moment: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    return np.append(earlier @ (precision * mean), (precision * second_moment).sum())


def _strip_terms(
    partners: np.ndarray, mean: np.ndarray, second_moment: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    return np.vstack([partners * (precision * mean), precision * second_moment])


def _filled_strip(
    sums: np.ndarray, partners: np.ndarray, full: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    strip = np.zeros((len(full) - 1, sums.shape[1]))
    strip[partners] = sums[:-1]
    return strip, np.where(sums[-1] > NEGLIGIBLE * full[-1], sums[-1], 0.0)


def overlap(strip: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Σ_l strip[l]·means[l]."""
    return strip[:, 0] @ means if strip.shape[1] == 1 else np.einsum("ki,ki->i", strip, means)


def normal_means(
    target: np.ndarray, curvature: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(x, s) with log N(x; θ, s²) = precision·(target·θ − curvature·θ²/2) + a constant."""
    information = curvature * precision
    if information.min(initial=1) > _LEAST_INFORMATION:
        return target / curvature, 1 / np.sqrt(information)
    seen = information > _LEAST_INFORMATION
    x = np.divide(target, curvature, out=np.zeros(len(target)), where=seen)
    return x, np.divide(1.0, np.sqrt(information), out=np.full(len(x), np.inf), where=seen)
