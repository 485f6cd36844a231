"""One side's posterior, given the counts allocated to each factor: K Poisson means problems."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from countfactor.data.spread import PerRow, rowwise, together
from countfactor.priors import PoissonMeansPrior, elementwise
from countfactor.priors.poisson_means.base import log_poisson

Priors = tuple[PoissonMeansPrior, ...]

# Beside a line's largest factor, a smaller one is left out: its products would be subnormal.
_LEAST_LOG_SHARE = {4: -35.0, 8: -250.0}


@dataclass(frozen=True)
class Beliefs:
    """The posterior of bᵢλₖᵢ, where `counts` ~ Poisson(exposure · bᵢλₖᵢ) and λₖᵢ ~ priors[k].

    b is the `background`, or 1. It is already part of the moments.
    """

    priors: Priors
    counts: PerRow
    mean: PerRow
    variance: PerRow
    mean_log: PerRow
    # Each line's divergence from the priors.
    kl: PerRow
    background: np.ndarray | None = None

    @classmethod
    def given(
        cls, priors: Priors, counts: PerRow, exposure: PerRow, background: Any = None
    ) -> Self:
        """With the priors frozen, so that no line affects another."""
        problem = priors, counts, exposure, background
        mean, variance, mean_log, kl = rowwise(_posterior, *problem, results=4)
        return cls(priors, counts, mean, variance, mean_log, kl, background)

    @classmethod
    def learnt(
        cls, priors: Priors, counts: PerRow, exposure: PerRow, background: Any = None
    ) -> Self:
        """After improving each prior."""
        counts = rowwise(exposed, counts, exposure)
        scaled = exposure if background is None else exposure * background
        fits = [
            partial(prior.refitted, counts[k], scaled[k], quick=True)
            for k, prior in enumerate(priors)
        ]
        return cls.given(tuple(together(fits)), counts, exposure, background)

    @classmethod
    def frozen(cls, mean: np.ndarray, mean_log: np.ndarray) -> Self:
        """All that the other side needs to know."""
        unknown = np.empty(0)
        return cls((), unknown, mean, unknown, mean_log, unknown)

    @property
    def arrays(self) -> tuple[PerRow, ...]:
        """The fields that follow `priors`."""
        return self.counts, self.mean, self.variance, self.mean_log, self.kl, self.background

    def moved(self, move: Callable[[Any], Any]) -> Self:
        """With `move`, which takes arrays to the blocks or back, applied to each."""
        return type(self)(self.priors, *map(move, self.arrays))

    @property
    def null(self) -> PerRow:
        """Where the value may be exactly 0, so that it is allocated no counts."""
        return self.mean_log == -np.inf

    @cached_property
    def peak(self) -> PerRow:
        """Each line's largest E log."""
        return rowwise(_peak, self.mean_log)

    def geometric(self, dtype: Any) -> PerRow:
        """exp(E log − `peak`), lines × factors. Small shapes would underflow without the shift."""
        if dtype not in self._geometric:
            self._geometric[dtype] = rowwise(_shares, self.mean_log, self.peak, dtype)
        return self._geometric[dtype]

    @cached_property
    def _geometric(self) -> dict[Any, PerRow]:
        return {}

    def reexposed(self, exposure: PerRow) -> Self:
        counts = rowwise(exposed, self.counts, exposure)
        return self.given(self.priors, counts, exposure, self.background)

    def take_factors(self, factors: np.ndarray) -> Self:
        """Reorder the factors. Any that are left out stay in `kl`."""
        tables = {name: getattr(self, name)[factors] for name in _TABLES}
        return replace(self, priors=tuple(self.priors[k] for k in factors), **tables)


_TABLES = ("counts", "mean", "variance", "mean_log")


def exposed(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Without an exposure there can be no count."""
    return counts if exposure.all() else counts * (exposure > 0)


def _posterior(
    priors: Priors, counts: np.ndarray, exposure: np.ndarray, background: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    exposure = exposure if background is None else exposure * background
    moments, kl = np.empty((3, *counts.shape)), np.zeros(counts.shape[1])
    for k, (prior, y, s) in enumerate(zip(priors, counts, exposure, strict=True)):
        log_marginal, *moments[:, k] = prior.condition(y, s)
        kl += elementwise.values(log_poisson, (y, s, moments[0, k], moments[2, k]))[0]
        kl -= log_marginal
    mean, variance, mean_log = moments
    if background is not None:
        mean *= background
        variance *= background**2
        mean_log += np.log(background)
    return mean, variance, mean_log, kl


def _peak(mean_log: np.ndarray) -> np.ndarray:
    return np.nan_to_num(mean_log.max(axis=0), neginf=0.0)


def _shares(mean_log: np.ndarray, peak: np.ndarray, dtype: Any) -> np.ndarray:
    logs = (mean_log - peak).astype(dtype)
    least = _LEAST_LOG_SHARE[logs.itemsize]
    return np.ascontiguousarray((np.exp(np.maximum(logs, least)) * (logs > least)).T)
