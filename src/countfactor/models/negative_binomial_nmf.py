"""Non-negative matrix factorization of overdispersed counts."""

from dataclasses import dataclass

import numpy as np

from countfactor.likelihoods.negative_binomial import NegativeBinomial
from countfactor.likelihoods.poisson import Poisson
from countfactor.models import starts
from countfactor.models.arguments import Start
from countfactor.models.non_negative import NonNegative
from countfactor.models.observations import Observations
from countfactor.models.overdispersed import Overdispersed
from countfactor.models.topics import TopicsMixin
from countfactor.solvers.parameters import Parameters

_POISSON_ITERATIONS = 15


@dataclass(eq=False, repr=False)
class NegativeBinomialNMF(TopicsMixin, Overdispersed, NonNegative):
    """x is negative binomial with mean η = `embedding_` @ `components_` and variance η + φη².

    Parameters
    ----------
    dispersion : "feature", "shared", "sample", "both" or float
        φ for each feature, one for all, one for each sample, their product, or a fixed value.
        Separate estimates are shrunk towards their common centre. The result is `dispersion_`.
    l1, l2 : float
        Penalties on the entries of both factors.

    See `Factorization` for the shared parameters and attributes.
    """

    def _likelihood(self) -> NegativeBinomial:
        return NegativeBinomial()

    def _default_start(self, data: Observations, rng: np.random.Generator) -> Parameters:
        start = starts.poisson_start(data, int(self.n_components), rng, _POISSON_ITERATIONS)
        if surrogate := self._surrogate(data):
            start = starts.fitted_to(data, surrogate, start)
        return self._with_dispersion(data, self._rescaled(data, start))

    def _surrogate(self, data: Observations) -> Poisson | None:
        # Only for the detour's sake: a longer Poisson fit spends its factors on large counts.
        return None if starts.rare(data) is None else Poisson()

    def _given_start(self, data: Observations, init: Start) -> Parameters:
        return self._with_dispersion(data, super()._given_start(data, init))
