"""The factors that `EBMF` has before it adds any: baselines, fixed ones, and a start."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from countfactor.data.block import Block
from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix
from countfactor.likelihoods.gaussian import Gaussian
from countfactor.models import starts
from countfactor.models.arguments import Start, refuse_in_start
from countfactor.models.observations import Observations
from countfactor.models.row_arguments import in_row_order
from countfactor.solvers.ebmf import baselines
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.greedy import leading_pair
from countfactor.solvers.ebmf.state import Fit, Vector
from countfactor.solvers.margins import Marginals
from countfactor.solvers.scaling import balanced

_NMF_ITERATIONS = 15

# What is known of each fixed factor's column of L and of F, with NaN for what is not.
Known = list[tuple[np.ndarray | None, ...]]


def checked_fixed(embedding: Any, components: Any, matrix: Matrix, most: int) -> Known:
    rows = _vectors("fixed_embedding", in_row_order(embedding, matrix), matrix.shape[0], 0)
    if isinstance(components, pd.Series | pd.DataFrame):
        components = in_row_order(
            components.T, replace(matrix, sample_names=matrix.feature_names)
        ).T
    columns = _vectors("fixed_components", components, matrix.shape[1], 1)
    count = max(len(rows), len(columns))
    if count > most:
        raise ValueError(f"{count} factors are fixed, but n_components={most} must include them.")
    return [
        tuple(None if k >= len(t) or np.isnan(t[k]).all() else t[k] for t in (rows, columns))
        for k in range(count)
    ]


def started(
    backfit: Backfit,
    data: Observations,
    priors: tuple[Any, Any],
    known: Known,
    start: Start | None,
    rng: np.random.Generator,
) -> Fit:
    """A factor for each batch, and then those of the start, the first of them fixed."""
    fit, shape = backfit.empty(), data.matrix.shape
    if data.batch_labels is not None and data.passes.batches is not None:
        for mark in baselines.marked(data.passes.batches, range(len(data.batch_labels))):
            fit = fit.plus(mark, baselines.unknown_baseline(shape[1]))
    for k in range(len(known) if start is None else start.rows.shape[1]):
        pins = known[k] if k < len(known) else (None, None)
        values = [np.zeros(size) for size in shape] if start is None else [t[:, k] for t in start]
        pair = [*map(Vector.guess, values, priors, pins)]
        if all(vector.is_zero for vector in pair):
            if k >= len(known):
                continue
            # Only zeros were given: look for a factor in the pattern that they leave.
            fit = backfit.started(fit)
            masks = [True if pin is None else np.isnan(pin) for pin in pins]
            found = leading_pair(backfit.data, fit.halves, priors, rng, masks=masks)
            pair = [*map(Vector.guess, found or map(np.ones, shape), priors, pins)]
        fit = fit.plus(*pair)
    return backfit.started(fit) if fit.rank else fit


def require_signs(start: Start, priors: tuple[Any, Any]) -> None:
    tables = (("embedding", start.rows), ("components", start.columns.T))
    for (name, table), prior in zip(tables, priors, strict=True):
        if prior.nonnegative:
            refuse_in_start(name, table, table < 0, f"non-negative under the {prior.name} prior")


def nmf_start(
    data: Observations, values: Matrix, fixed: int, rank: int, rng: np.random.Generator
) -> Start | None:
    """A quick least-squares NMF of the positive part of `values`, after room for fixed factors."""
    marginals = Marginals(data.passes.with_matrix(values.derive(_positive_part)))
    if rank == fixed or marginals.passes.matrix.summary.total == 0:
        return None
    positive = Observations(marginals, marginals.feature_means, batch_labels=data.batch_labels)
    # Random shares of the rank-one fit do as well here as a search, since the backfit moves so far.
    (n, p), single = values.shape, starts.rank_one(positive)
    shares = rng.uniform(0.5, 1.5, (n, rank - fixed)), rng.dirichlet(np.ones(rank - fixed), p)
    point = single.with_factors(*map(np.multiply, single.tables, shares))
    point = starts.floored(positive, balanced(point)).astype(positive.dtype)
    newton = starts.plain_newton(positive, Gaussian(), rank - fixed)
    tables = newton.run(point, _NMF_ITERATIONS, tol=1e-5).astype(np.float64).tables
    return Start(*(np.pad(table, ((0, 0), (fixed, 0))) for table in tables))


def _positive_part(block: Block) -> Entries:
    return replace(block.by_row, values=np.maximum(block.by_row.values, 0))


def _vectors(name: str, table: Any, length: int, axis: int) -> np.ndarray:
    """A row for each factor."""
    if table is None:
        return np.empty((0, length))
    try:
        values = np.array(table, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric ({error}).") from None
    vectors = np.atleast_2d(values if axis else values.T)
    if vectors.ndim != 2 or vectors.shape[1] != length:
        lines = ("rows", "columns")[axis]
        raise ValueError(f"{name} must have {length:,} {lines}, like X, not shape {values.shape}.")
    if np.isinf(values).any():
        place = np.argwhere(np.isinf(values))[0].tolist()
        raise ValueError(f"{name} is infinite at {place}. Use NaN for an entry to be estimated.")
    return np.ascontiguousarray(vectors)
