"""Turning an earlier fit of the same entries into the start of a similar one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from countfactor.likelihoods.log1p import Log1p
from countfactor.models.glmpca import GLMPCA
from countfactor.models.log1p_nmf import Log1pNMF
from countfactor.models.negative_binomial_nmf import NegativeBinomialNMF
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.selection.trials import Init


def warm_start(estimator: Any, fits: Sequence[Any]) -> Init:
    """A start from the first fit that can give one, or None.

    Non-negative factors are never added or removed here: the estimators' own search for a start
    avoids the local optima that this would invite.
    """
    rank = estimator.n_components
    for fit in fits:
        match estimator, fit:
            case NegativeBinomialNMF(), PoissonNMF() if fit.n_components_ == rank:
                return fit.embedding_, fit.components_
            case Log1pNMF(), Log1pNMF() if fit.n_components_ == rank:
                return _through_another_link(fit, estimator.c)
            case GLMPCA(), GLMPCA() if fit.n_components_ >= rank:
                return fit.embedding_[:, :rank], fit.components_[:rank]
    return None


def _through_another_link(fit: Log1pNMF, c: float) -> Init:
    """Keep the means of a typical row that holds one factor alone, and mix them as before."""
    rows, columns = fit.embedding_.astype(np.float64), fit.components_.astype(np.float64)
    sums = columns.sum(axis=1)
    pure = (rows @ sums).mean() / sums
    # A small factor scaled up to a whole row could overflow the link.
    pure = np.minimum(pure, rows.max(axis=0))
    rates = Log1p(float(fit.c)).mean(columns * pure[:, None], 1.0)
    return rows / pure, Log1p(float(c)).link(rates)
