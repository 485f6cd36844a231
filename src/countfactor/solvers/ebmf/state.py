"""The variational posterior: independent entries, with a prior for each side of each factor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from countfactor.data.spread import PerRow, Spread, rowwise, summed, totals
from countfactor.priors import Normal

# A curvature below this share of its value without weights is what rounding left of zero.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Vector:
    """One column of L or of F."""

    mean: PerRow
    variance: PerRow
    prior: Any
    # Infinite for a guess, which is a point and so no posterior. Each block may hold a share.
    kl: Any = np.inf
    # Entries that are given rather than estimated; NaN elsewhere.
    known: PerRow | None = None
    # The normal means problem (x, s) that this is the posterior of.
    evidence: tuple[PerRow, PerRow] | None = None

    @classmethod
    def guess(cls, values: PerRow, prior: Any, known: np.ndarray | None = None) -> Self:
        if known is not None:
            values = np.where(np.isnan(known), values, known)
        kl = np.inf if known is None or np.isnan(known).any() else 0.0
        return cls(values, rowwise(np.zeros_like, values, np.float64), prior, kl, known)

    @property
    def is_guess(self) -> bool:
        return self.evidence is None and self.kl == np.inf

    @property
    def is_given(self) -> bool:
        return self.known is not None and self.evidence is None and not self.is_guess

    @property
    def is_zero(self) -> bool:
        return not summed(_nonzero, self.mean, self.variance)

    @property
    def second_moment(self) -> PerRow:
        return self.mean**2 + self.variance

    def moved(self, move: Callable[[Any], Any]) -> Self:
        """With `move`, which takes arrays to the blocks or back, applied to each."""
        mean, variance, kl, known = map(move, (self.mean, self.variance, self.kl, self.known))
        evidence: Any = self.evidence and tuple(map(move, self.evidence))
        return type(self)(mean, variance, self.prior, kl, known, evidence)

    def refitted(self, x: PerRow, s: PerRow) -> Self:
        """The prior and posterior for x ~ N(θ, s²)."""
        if self.known is not None:
            s = rowwise(np.where, np.isnan(self.known), s, np.inf)
        informed = self.prior.fitted or summed(np.count_nonzero, s < np.inf)
        prior = self.prior if informed else Normal(scale=0.0)
        if not isinstance(x, Spread):
            posterior = prior.solve(x, s, quick=True)
            return self._holding(posterior.prior, posterior, x, s)
        prior = prior.refitted(x, s, quick=True)
        return self._holding(prior, rowwise(prior.posterior, x, s), x, s)

    def conditioned(self, x: np.ndarray, s: np.ndarray) -> Self:
        """The same with the prior frozen."""
        return self._holding(self.prior, self.prior.posterior(x, s), x, s)

    def _holding(self, prior: Any, posterior: Any, x: PerRow, s: PerRow) -> Self:
        mean, variance, kl = rowwise(_moments, posterior, self.known, results=3)
        return type(self)(mean, variance, prior, kl, self.known, (x, s))

    def lfsr(self) -> np.ndarray:
        given = (self.mean == 0).astype(np.float64)
        if self.evidence is None:
            return given
        lfsr = self.prior.lfsr(*self.evidence)
        return lfsr if self.known is None else np.where(np.isnan(self.known), lfsr, given)


@dataclass(frozen=True)
class Half:
    """L or F, with each line's share of the noise variance."""

    vectors: tuple[Vector, ...]
    noise: PerRow

    @cached_property
    def means(self) -> PerRow:
        """A row for each factor."""
        return self.table([vector.mean for vector in self.vectors])

    def table(self, rows: Sequence[PerRow]) -> PerRow:
        return rowwise(_stacked, self.noise, *rows)

    def moved(self, move: Callable[[Any], Any]) -> Self:
        return type(self)(tuple(vector.moved(move) for vector in self.vectors), move(self.noise))

    def take(self, factors: Sequence[int]) -> Self:
        return replace(self, vectors=tuple(self.vectors[k] for k in factors))

    def plus(self, *vectors: Vector) -> Self:
        return replace(self, vectors=(*self.vectors, *vectors))


Halves = tuple[Half, ...]


@dataclass(frozen=True)
class Fit:
    """(L, F) and their ELBO, which is −∞ until a sweep has found it."""

    halves: Halves
    objective: float = -np.inf
    # The expected squared residuals of each line of the axis that a sweep visits last.
    residuals: PerRow | None = None
    # Where the last sweep began, before any push.
    previous: Halves | None = None
    # Sweeps since a factor was last added or dropped.
    sweeps: int = 0
    # The mean square that the last sweep's factors explain, over the noise variance.
    signal: float = 0.0

    @property
    def rank(self) -> int:
        return len(self.halves[0].vectors)

    def placed_like(self, other: Self) -> Self:
        """This fit of plain arrays, with its rows beside the blocks if those of `other` are."""
        like = other.halves[0].noise
        if not isinstance(like, Spread):
            return self
        put = like.store.put
        halves, previous = (h and (h[0].moved(put), h[1]) for h in (self.halves, self.previous))
        residuals = put(self.residuals) if isinstance(other.residuals, Spread) else self.residuals
        return replace(self, halves=halves or self.halves, previous=previous, residuals=residuals)

    def factor(self, k: int) -> tuple[Vector, ...]:
        return tuple(half.vectors[k] for half in self.halves)

    def alive(self) -> list[bool]:
        """Whether each factor has something other than zeros on both sides."""
        vectors = (vector for half in self.halves for vector in half.vectors)
        counts = totals(*(rowwise(_nonzero, vector.mean, vector.variance) for vector in vectors))
        return [bool(counts[k] and counts[self.rank + k]) for k in range(self.rank)]

    def is_pinned(self, k: int) -> bool:
        """Whether any of the factor was given, so that it must stay."""
        return any(vector.known is not None for vector in self.factor(k))

    def take(self, factors: Sequence[int]) -> Self:
        return type(self)(tuple(half.take(factors) for half in self.halves))

    def plus(self, row: Vector, column: Vector) -> Self:
        return type(self)((self.halves[0].plus(row), self.halves[1].plus(column)))


def replaced(halves: Halves, axis: int, half: Half) -> Halves:
    return (half, halves[1]) if axis == 0 else (halves[0], half)


def _nonzero(mean: np.ndarray, variance: np.ndarray) -> int:
    return int(mean.any() or variance.any())


def _stacked(like: np.ndarray, *rows: np.ndarray) -> np.ndarray:
    return np.array(rows).reshape(len(rows), len(like))


def _moments(posterior: Any, known: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, float]:
    mean, variance = posterior.mean, posterior.variance
    if known is not None:
        free = np.isnan(known)
        mean, variance = np.where(free, mean, known), np.where(free, variance, 0.0)
    return mean, variance, posterior.kl
