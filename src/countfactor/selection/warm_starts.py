"""Turning one fit into the start of a similar one."""

from typing import Any

from countfactor.models.factorization import Factorization
from countfactor.models.negative_binomial_nmf import NegativeBinomialNMF
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.selection.trials import Init

_LINEAR = (PoissonNMF, NegativeBinomialNMF)


def warm_start(estimator: Any, fit: Factorization) -> Init:
    """A start for `estimator` from `fit`, or None where its own start is better."""
    linear = isinstance(estimator, _LINEAR) and isinstance(fit, _LINEAR)
    if linear and estimator.n_components == fit.n_components_:
        return fit.embedding_, fit.components_
    return None
