"""The variational posterior: independent entries, with a prior for each side of each factor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from countfactor.priors import Normal

# A curvature below this share of its value without weights is what rounding left of zero.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Vector:
    """One column of L or of F."""

    mean: np.ndarray
    variance: np.ndarray
    prior: Any
    # Infinite for a guess, which is a point and so no posterior.
    kl: float = np.inf
    # Entries that are given rather than estimated; NaN elsewhere.
    known: np.ndarray | None = None
    # The normal means problem (x, s) that this is the posterior of.
    evidence: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def guess(cls, values: np.ndarray, prior: Any, known: np.ndarray | None = None) -> Self:
        if known is not None:
            values = np.where(np.isnan(known), values, known)
        kl = np.inf if known is None or np.isnan(known).any() else 0.0
        return cls(values, np.zeros(len(values)), prior, kl, known)

    @cached_property
    def is_given(self) -> bool:
        return self.known is not None and not np.isnan(self.known).any()

    @property
    def is_zero(self) -> bool:
        return not (self.mean.any() or self.variance.any())

    @property
    def second_moment(self) -> np.ndarray:
        return self.mean**2 + self.variance

    def refitted(self, x: np.ndarray, s: np.ndarray) -> Self:
        """The prior and posterior for x ~ N(θ, s²)."""
        if self.known is not None:
            s = np.where(np.isnan(self.known), s, np.inf)
        prior = self.prior if self.prior.fitted or s.min() < np.inf else Normal(scale=0.0)
        return self.with_posterior(prior.solve(x, s, quick=True), x, s)

    def with_posterior(self, posterior: Any, x: np.ndarray, s: np.ndarray) -> Self:
        mean, variance = posterior.mean, posterior.variance
        if self.known is not None:
            free = np.isnan(self.known)
            mean, variance = np.where(free, mean, self.known), np.where(free, variance, 0.0)
        return type(self)(mean, variance, posterior.prior, posterior.kl, self.known, (x, s))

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
    noise: np.ndarray

    @cached_property
    def means(self) -> np.ndarray:
        """A row for each factor."""
        return self.table([vector.mean for vector in self.vectors])

    def table(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(rows).reshape(len(rows), len(self.noise))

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
    residuals: np.ndarray | None = None
    # Where the last sweep began, before any push.
    previous: Halves | None = None

    @property
    def rank(self) -> int:
        return len(self.halves[0].vectors)

    def factor(self, k: int) -> tuple[Vector, ...]:
        return tuple(half.vectors[k] for half in self.halves)

    def is_dead(self, k: int) -> bool:
        return any(vector.is_zero for vector in self.factor(k))

    def is_pinned(self, k: int) -> bool:
        """Whether any of the factor was given, so that it must stay."""
        return any(vector.known is not None for vector in self.factor(k))

    def take(self, factors: Sequence[int]) -> Self:
        return type(self)(tuple(half.take(factors) for half in self.halves))

    def plus(self, row: Vector, column: Vector) -> Self:
        return type(self)((self.halves[0].plus(row), self.halves[1].plus(column)))


def replaced(halves: Halves, axis: int, half: Half) -> Halves:
    return (half, halves[1]) if axis == 0 else (halves[0], half)
