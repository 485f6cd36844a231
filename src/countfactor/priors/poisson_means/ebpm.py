"""The empirical Bayes Poisson means problem."""

from numpy.typing import ArrayLike

from countfactor.priors.observations import read_pair, require
from countfactor.priors.poisson_means.base import PoissonMeansPrior, PoissonPosterior
from countfactor.priors.registry import resolve

# Beyond this, rounding in y·log y is more than one unit of log-likelihood.
_LARGEST_COUNT = 1e15
_LIMIT = 1e50


def ebpm(
    y: ArrayLike, s: ArrayLike = 1.0, prior: str | PoissonMeansPrior = "point_gamma"
) -> PoissonPosterior:
    """yᵢ ~ Poisson(sᵢλᵢ), λᵢ ~ g: choose g by maximum likelihood and return each λᵢ's posterior.

    Parameters
    ----------
    y
        The counts, which may be fractional.
    s
        One exposure, or one for each count. Where it is 0 the posterior is the prior.
    prior
        The family of g: "point_mass", "gamma", "point_gamma" or "gamma_mixture". An object from
        `cf.priors` can also set a start or fixed parameters.

    Returns
    -------
    `log_likelihood`, the posterior `mean`, `sd` and `mean_log`, and the fitted `prior`.
    """
    family = resolve(prior, PoissonMeansPrior)
    y, s = read_pair("y", y, s)
    require(
        "y",
        y,
        (y >= 0) & (y <= _LARGEST_COUNT),
        f"a count must be non-negative and finite (at most {_LARGEST_COUNT:g})",
    )
    require(
        "s",
        s,
        (s >= 1 / _LIMIT) & (s <= _LIMIT) | (s == 0) & (y == 0),
        f"an exposure must be positive and finite (from {1 / _LIMIT:g} to {_LIMIT:g}), "
        "or 0 where the count is 0",
    )
    return family.solve(y, s)
