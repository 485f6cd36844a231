"""The features that distinguish each factor (after Carbonetto et al., 2023)."""

import numbers
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from countfactor.backends import select_backend
from countfactor.backends.blas import serial_blas
from countfactor.data.containers import as_matrix
from countfactor.data.matrix import Matrix
from countfactor.interpret.contrasts import fold_changes
from countfactor.interpret.design import Design, design_of
from countfactor.interpret.regression import LogLinear, Mixing
from countfactor.interpret.screening import Screen
from countfactor.interpret.self_influence import Inflation
from countfactor.models.arguments import positions
from countfactor.models.factorization import NotCountsWarning
from countfactor.models.observations import Observations, checked_size_factors, coded_batches
from countfactor.priors.mixture import ladder
from countfactor.priors.normal_means.ebnm import ebnm
from countfactor.priors.normal_means.normal_scale_mixture import NormalScaleMixture
from countfactor.solvers.margins import Marginals
from countfactor.solvers.passes import Passes

# Features are regressed in groups whose k × k curvatures hold about this many numbers.
_CURVATURES_AT_ONCE = 1 << 24
# A factor with a smaller share of the counts is not one to be told apart from.
_LEAST_RIVAL = 1e-6


def markers(
    model: Any,
    X: Any,
    *,
    contrast: str | int = "least_extreme",
    shrink: bool = True,
    features: Any = None,
    weights: Any = None,
    size_factors: Any = None,
    batch: Any = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """log₂(rate in a factor / rate elsewhere) for every feature, with its uncertainty.

    The errors allow for overdispersion, and for the factors having been fitted to these counts.

    Parameters
    ----------
    model
        A fitted estimator, or an n × k array of proportions.
    X
        The counts of the rows that were fitted. It may have features that the model did not see.
    contrast : "least_extreme", "pooled" or a factor's number
        Compare with the closest other factor, with all samples together, or with that factor.
    shrink
        Whether to shrink the changes under a prior learnt from all of them.
    features : names, positions or a mask
        Report only these. Sizes of samples still come from all of X.
    weights
        As in `fit`.
    size_factors
        The size of each sample; by default, its total in X.
    batch
        A label for each row; by default, those that the model was fitted with.
    n_jobs
        Threads; by default, as many as the model uses.

    Returns
    -------
    A row for each `factor` and `feature`, with `log2_fold_change`, its standard error `se`, and
    the local false sign rate `lfsr`. Each factor's best markers come first.
    """
    matrix = as_matrix(X, weights=weights)
    design = design_of(model, matrix)
    _check_contrast(contrast, design.embedding.shape[1])
    chosen = np.unique(positions("features", features, matrix.shape[1], matrix.feature_names))
    if not len(chosen):
        raise ValueError("features selects none of the features of X.")
    threads = getattr(model, "n_jobs", None) if n_jobs is None else n_jobs
    with serial_blas():
        data = _observed(matrix, size_factors, design.batch if batch is None else batch, threads)
        changes, errors = _estimates(data, design, chosen, contrast) / np.log(2)
        columns = _shrunk(changes, errors) if shrink else _unshrunk(changes, errors)
    names = chosen if matrix.feature_names is None else matrix.feature_names[chosen]
    return _table(names, *columns)


def _check_contrast(contrast: Any, rank: int) -> None:
    named = isinstance(contrast, str) and contrast in ("least_extreme", "pooled")
    numbered = isinstance(contrast, numbers.Integral) and not isinstance(contrast, bool)
    if not (named or (numbered and 0 <= contrast < rank)):
        raise ValueError(
            f"contrast must be 'least_extreme', 'pooled' or a factor from 0 to {rank - 1}, "
            f"not {contrast!r}."
        )


def _observed(matrix: Matrix, size_factors: Any, batch: Any, n_jobs: int | None) -> Observations:
    sizes = None if size_factors is None else checked_size_factors(size_factors, matrix)
    codes, labels = (None, None) if batch is None else coded_batches(batch, matrix)
    marginals = Marginals(Passes.over(matrix, select_backend("cpu", n_jobs), codes))
    if matrix.summary.total == 0:
        raise ValueError("X is all zero or missing, so it has no markers.")
    if matrix.summary.fractional:
        message = "X has values that are not whole numbers. markers is meant for raw counts."
        warnings.warn(message, NotCountsWarning, stacklevel=3)
    return Observations(marginals, marginals.feature_means, sizes, labels)


def _estimates(
    data: Observations, design: Design, chosen: np.ndarray, contrast: str | int
) -> np.ndarray:
    """Natural-log fold changes and their errors, 2 × k × features. No comparison is 0 ± 0."""
    screen = Screen.of(data, design)
    inflation, rank = Inflation.of(screen, design), len(screen.centre)
    points = np.vstack([np.eye(rank), np.zeros(rank) if design.signed else screen.centre])
    rivals = _rivals(design, screen, contrast)
    estimates = np.zeros((2, rank, len(chosen)))
    for group in np.array_split(
        chosen, min(len(chosen), 1 + len(chosen) * rank**2 // _CURVATURES_AT_ONCE)
    ):
        passes = data.passes
        if len(group) < data.matrix.shape[1]:
            passes = passes.with_matrix(data.matrix.take_columns(group))
        regression = (LogLinear if design.signed else Mixing)(passes, design, screen, group)
        for levels in regression.levels():
            places = np.searchsorted(chosen, levels.features)
            for factor, others in rivals.items():
                gains = inflation.along(points[factor] - points[others], levels.features)
                estimates[:, factor, places] = fold_changes(
                    levels, factor, others, regression.power, gains
                )
    estimates[:, :, screen.totals[chosen] == 0] = 0
    return estimates


def _rivals(design: Design, screen: Screen, contrast: str | int) -> dict[int, np.ndarray]:
    """The levels that each factor is compared with, if any. Level k is the pooled one."""
    rank = len(screen.centre)
    used = design.embedding.any(axis=0) if design.signed else screen.centre > _LEAST_RIVAL
    factors = np.flatnonzero(used)
    if len(factors) == 1 and not design.signed:
        return {}
    if contrast == "least_extreme":
        levels = np.append(factors, rank) if design.signed else factors
    else:
        levels = np.array([rank if contrast == "pooled" else contrast])
    return {k: levels[levels != k] for k in factors if (levels != k).any()}


def _unshrunk(changes: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, ...]:
    compared = errors > 0
    lfsr = np.ones(changes.shape)
    lfsr[compared] = ndtr(-np.abs(changes[compared]) / errors[compared])
    return changes, errors, lfsr


def _shrunk(changes: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, ...]:
    columns, compared = (changes.copy(), errors.copy(), np.ones(changes.shape)), errors > 0
    if compared.any():
        x, s = changes[compared], errors[compared]
        # A coarse grid gives the same posteriors as the default, at a quarter of the cost.
        grid = np.append(0.0, ladder(np.quantile(s, 0.01), 2 * np.abs(x).max(), 2.0))
        fit = ebnm(x, s, NormalScaleMixture(grid=grid))
        for column, values in zip(columns, (fit.mean, fit.sd, fit.lfsr), strict=True):
            column[compared] = values
    return columns


def _table(names: Any, changes: np.ndarray, errors: np.ndarray, lfsr: np.ndarray) -> pd.DataFrame:
    order = np.argsort(2 * errors - changes, axis=1, kind="stable")
    columns = {"log2_fold_change": changes, "se": errors, "lfsr": lfsr}
    return pd.DataFrame(
        {
            "factor": np.repeat(np.arange(len(order)), order.shape[1]),
            "feature": names[order.ravel()],
            **{name: np.take_along_axis(v, order, axis=1).ravel() for name, v in columns.items()},
        }
    )
