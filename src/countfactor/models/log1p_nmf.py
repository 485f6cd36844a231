"""Poisson NMF with a shifted-log link, under which factors combine multiplicatively."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from countfactor.checks import require_choice, require_number, require_switch
from countfactor.likelihoods.log1p import ApproximateLog1p, CountCurvedLog1p, Log1p
from countfactor.models import starts
from countfactor.models.arguments import Start
from countfactor.models.non_negative import NonNegative
from countfactor.models.observations import Observations
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.solvers.driver import Ascent, Schedule
from countfactor.solvers.parameters import Parameters

_POISSON_ITERATIONS = 5
_FOR_MULTIPLIERS = Schedule(100, 1e-6)
# The approximation is a good start where zeros abound, and where c lets a quadratic fit them.
_MOST_STORED_SHARE, _LEAST_C = 0.3, 0.3


@dataclass(eq=False, repr=False)
class Log1pNMF(NonNegative):
    """x ~ Poisson(s·c·(exp(η / max(1, c)) - 1)), with η = `embedding_` @ `components_` ≥ 0.

    Parameters
    ----------
    c : float
        Large values approach Poisson NMF, and small ones a log link.
    use_size_factors : bool
        Whether s is each row's total over the mean total, or 1. `fit` may also be given s.
    likelihood : "exact" or "approximate"
        The approximation replaces the rate at zero counts by a quadratic, so that its cost
        follows the nonzeros. It is then what `history_` traces; `log_likelihood_` is exact.
    approximation : "chebyshev" or "taylor"
        A quadratic that is close for rates from 0 to 1, or one that is exact at 0.
    l1, l2 : float
        Penalties on the entries of both factors.

    See `Factorization` for the shared parameters and attributes.
    """

    _: KW_ONLY
    c: float = 1.0
    use_size_factors: bool = True
    likelihood: str = "exact"
    approximation: str = "chebyshev"

    def _check_settings(self) -> None:
        super()._check_settings()
        require_number("c", self.c, positive=True)
        require_switch("use_size_factors", self.use_size_factors)
        require_choice("likelihood", self.likelihood, ("exact", "approximate"))
        require_choice("approximation", self.approximation, ("chebyshev", "taylor"))

    def _derives_size_factors(self) -> bool:
        return self.use_size_factors

    def _likelihood(self) -> Log1p:
        if self.likelihood != "exact":
            return self._approximate()
        return (CountCurvedLog1p if self.c >= _LEAST_C else Log1p)(float(self.c))

    def _approximate(self) -> ApproximateLog1p:
        c = float(self.c)
        return (
            ApproximateLog1p(c) if self.approximation == "taylor" else ApproximateLog1p.chebyshev(c)
        )

    def _ascend(
        self, data: Observations, init: Start | None, rng: np.random.Generator, schedule: Schedule
    ) -> Ascent:
        """The batches' multipliers come from a Poisson fit, and stay fixed.

        Under this link they trade almost freely with an offset to a batch's factors, so
        estimating them here would let the factors track the batch.
        """
        if data.batch_labels is not None:
            linear = replace(data, size_factors=None)
            fit = PoissonNMF(self.n_components)._ascend(linear, None, rng, _FOR_MULTIPLIERS).best
            multipliers = data.passes.backend.to_host(fit.placed.columns.multipliers)
            data = replace(data, multipliers=multipliers)
        return super()._ascend(data, init, rng, schedule)

    def _nuisances(self, data: Observations) -> tuple[()]:
        return ()

    def _new_nuisances(self, data: Observations) -> tuple[()]:
        return ()

    def _default_start(self, data: Observations, rng: np.random.Generator) -> Parameters:
        """Take each Poisson topic through the link, and mix the results in the same shares."""
        poisson = starts.poisson_start(data, int(self.n_components), rng, _POISSON_ITERATIONS)
        shares, rates = starts.mixtures(poisson, data.feature_means.sum())
        sizes = shares.sum(axis=1)
        rows = shares * (self._depths_in_link(data, sizes) / sizes)[:, None]
        start = poisson.with_factors(rows, self._likelihood().link(rates))
        start = self._rescaled(data, start).astype(data.dtype)
        if surrogate := self._surrogate(data):
            return self._rescaled(data, starts.fitted_to(data, surrogate, start))
        return start

    def _surrogate(self, data: Observations) -> ApproximateLog1p | None:
        sparse = data.matrix.summary.stored < _MOST_STORED_SHARE * math.prod(data.matrix.shape)
        suits = sparse and self.c >= _LEAST_C and self.likelihood == "exact"
        return self._approximate() if suits else None

    def _linear_total(self, data: Observations) -> float:
        return self._likelihood().link(data.feature_means).sum()

    def _linear_depths(self, data: Observations) -> np.ndarray:
        return self._depths_in_link(data, data.relative_depths)

    def _depths_in_link(self, data: Observations, depths: np.ndarray) -> np.ndarray:
        """The multiple of an average row's η that gives its largest mean this multiple."""
        link, largest = self._likelihood().link, data.feature_means.max()
        return link(depths * largest) / link(largest)
