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
from countfactor.solvers.search import merge_candidates, merged

Tables = tuple[np.ndarray, np.ndarray]


def warm_start(estimator: Any, fits: Sequence[Any]) -> Init:
    """A start from the fit that is nearest in rank, the earlier among equals; or None.

    Factors are merged but never added: the estimators' own search for a start avoids the local
    optima that a new factor would fall into. Poisson fits always start afresh. They are cheap,
    and the first may have far too many factors, whose spikes would outlive the merging.
    """
    rank = estimator.n_components
    for fit in sorted(fits, key=lambda fit: fit.n_components_):
        if fit.n_components_ < rank:
            continue
        match estimator, fit:
            case NegativeBinomialNMF(), PoissonNMF() if fit.n_components_ == rank:
                return fit.embedding_, fit.components_
            case NegativeBinomialNMF(), NegativeBinomialNMF():
                return _merged_down(fit, rank)
            case Log1pNMF(), Log1pNMF() if estimator.use_size_factors == fit.use_size_factors:
                return _through_another_link(_merged_down(fit, rank), fit.c, estimator.c)
            case GLMPCA(), GLMPCA():
                return fit.embedding_[:, :rank], fit.components_[:rank]
    return None


def _merged_down(fit: Any, rank: int) -> Tables:
    rows, columns = fit.embedding_.astype(np.float64), fit.components_.T.astype(np.float64)
    while rows.shape[1] > rank:
        rows, columns = merged(rows, columns, merge_candidates(rows, columns, 1)[0])
    return rows, columns.T


def _through_another_link(tables: Tables, old_c: float, new_c: float) -> Tables:
    """Keep the means of a typical row that holds one factor alone, and mix them as before."""
    rows, components = tables
    sums = components.sum(axis=1)
    # A small factor scaled up to a whole row could overflow the link.
    pure = np.minimum((rows @ sums).mean() / sums, rows.max(axis=0))
    rates = Log1p(float(old_c)).mean(components * pure[:, None], 1.0)
    return rows / pure, Log1p(float(new_c)).link(rates)
