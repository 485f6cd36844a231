"""The default start of a non-negative fit, from which the other models derive theirs."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from countfactor.backends.interface import Side
from countfactor.backends.products import Products
from countfactor.backends.step_rule import StepRule
from countfactor.data.block import Block
from countfactor.data.entries import Entries
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.likelihoods.poisson import Poisson
from countfactor.models.observations import Observations
from countfactor.solvers.multipliers import Multipliers
from countfactor.solvers.newton import Detour, Newton
from countfactor.solvers.parameters import Columns, Parameters
from countfactor.solvers.scaling import balanced
from countfactor.solvers.search import forget_rare, rare_features, searched, with_surplus
from countfactor.solvers.spectral import spectral_shares

_SWEEPS, _MOST_UPDATES = (6, 16), 640
_SURROGATE_ITERATIONS, _SURROGATE_TOL = 100, 5e-6


def floor(data: Observations) -> float:
    """The least value of a factor. It keeps every rate positive, and costs nothing visible."""
    mean = data.feature_means.mean()
    return 1e-10 * min(1.0, float(np.sqrt(mean)))


def non_negative_rule(
    data: Observations, likelihood: Likelihood, rank: int, l1: float = 0.0, l2: float = 0.0
) -> StepRule:
    # A rate may fall only so far in one step, unless the loss is exactly quadratic.
    keep = 0.1 if likelihood.curved_by_count else 0.0
    # More factors are more alike, so that coordinate descent takes longer to tell them apart.
    # At a high rank the curvature outgrows the cache, and more sweeps no longer pay.
    sweeps = int(np.clip(min(rank, _MOST_UPDATES // max(rank, 1)), *_SWEEPS))
    return StepRule(rank, rank, l1, l2, floor(data), keep, likelihood.least_correction, sweeps)


def plain_newton(data: Observations, likelihood: Likelihood, rank: int) -> Newton:
    """The solver for non-negative factors alone, without penalties."""
    rule = non_negative_rule(data, likelihood, rank)
    return Newton(data.passes, likelihood, rule, rule)


def with_data(data: Observations, rows: np.ndarray, columns: np.ndarray) -> Parameters:
    """Factors, joined by the size factors and by each batch's ratio to the pooled means."""
    return Parameters(Side(rows, data.size_factors), Columns(columns, None, batch_ratios(data)))


def floored(data: Observations, parameters: Parameters) -> Parameters:
    return parameters.with_factors(*(np.maximum(t, floor(data)) for t in parameters.tables))


def rank_one(data: Observations) -> Parameters:
    parameters = with_data(data, data.relative_depths[:, None], data.feature_means[:, None])
    return floored(data, balanced(parameters)).astype(data.dtype)


def searched_start(
    data: Observations, likelihood: Likelihood, rank: int, rng: np.random.Generator
) -> Parameters:
    """For a sparse likelihood whose mean is about sη."""
    if rank == 1:
        return rank_one(data)
    start = _from_shares(data, likelihood, with_surplus(rank), rng)
    return floored(data, searched(partial(plain_newton, data, likelihood), start, rank))


def _from_shares(
    data: Observations, likelihood: Likelihood, rank: int, rng: np.random.Generator
) -> Parameters:
    """Share each row among the factors, and give each factor the features of its shares."""
    ratios, matrix, means = batch_ratios(data), data.matrix, data.feature_means
    if ratios is not None or matrix.summary.weighted:
        each = matrix.split(data.depths), data.passes.block_batches
        matrix = matrix.derive(_levelled, *each, means=means, ratios=ratios)
    products = Products(matrix, data.passes.backend)
    if data.exploring:
        shares = rng.dirichlet(np.ones(rank), matrix.shape[0])
    elif likelihood.curved_by_count:
        shares = spectral_shares(products, data.depths, means, rank, rng)
    else:
        # Squared error weighs every entry alike, so its spectrum is that of the matrix as it is.
        shares = spectral_shares(
            products, np.ones_like(data.depths), np.ones_like(means), rank, rng
        )
    columns = products.transposed_times(shares) / (data.depths @ shares)
    rows = Side(shares * data.relative_depths[:, None], data.size_factors)
    start = Parameters(rows, Columns(np.maximum(columns, floor(data)), None, ratios))
    return floored(data, balanced(start)).astype(data.dtype)


def _levelled(
    block: Block, depths: np.ndarray, batch: int, means: np.ndarray, ratios: np.ndarray | None
) -> Entries:
    """The values less their batch's effect, and the rank-one fit where they are missing."""
    entries = block.by_row
    values = (
        entries.values
        if ratios is None
        else entries.values / ratios[batch][entries.indices].astype(np.float32)
    )
    if entries.weights is not None:
        lacking = np.flatnonzero(entries.weights == 0)
        rows = np.searchsorted(entries.indptr, lacking, side="right") - 1
        values = values.copy()
        values[lacking] = depths[rows] * means[entries.indices[lacking]]
    return replace(entries, values=values, weights=None)


def poisson_start(
    data: Observations, rank: int, rng: np.random.Generator, iterations: int
) -> Parameters:
    """A Poisson fit: the search, and then some iterations at the wanted rank."""
    start = searched_start(data, Poisson(), rank, rng)
    return plain_newton(data, Poisson(), rank).run(start, iterations, tol=1e-5)


def rare(data: Observations) -> np.ndarray | None:
    marginals = data.marginals
    return rare_features(marginals.column_support, marginals.column_totals, len(data.depths))


def rare_detour(data: Observations, newton: Newton) -> Detour:
    mask = rare(data)
    return None if mask is None or newton.row_rule.free == 1 else partial(forget_rare, newton, mask)


def fitted_to(data: Observations, surrogate: Likelihood, start: Parameters) -> Parameters:
    """The start after a fit of a cheaper likelihood, detour included."""
    newton = plain_newton(data, surrogate, start.rows.factors.shape[1])
    return newton.run(start, _SURROGATE_ITERATIONS, _SURROGATE_TOL, rare_detour(data, newton))


def mixtures(parameters: Parameters, total: float) -> tuple[np.ndarray, np.ndarray]:
    """The same product, as float64, with every factor's column summing to `total`."""
    rows, columns = (table.astype(np.float64) for table in parameters.tables)
    ratio = columns.sum(axis=0) / total
    return rows * ratio, columns / ratio


def batch_ratios(data: Observations, *, new: bool = False) -> Any:
    """Each batch's means over the pooled ones, which for `new` rows are those of the fit."""
    if data.batch_labels is None or data.multipliers is not None:
        return data.multipliers
    ones = np.ones((len(data.batch_labels), len(data.feature_means)))
    pooled = Parameters(
        Side(data.depths[:, None]), Columns(data.feature_means[:, None], None, ones)
    )
    passes, unit = data.passes, min(1.0, data.typical_value) or 1.0
    placed = Multipliers(Poisson(), unit, 0 if new else None).improved(
        passes, passes.place(pooled), 1.0
    )
    return passes.backend.to_host(placed.columns.multipliers)
