"""The default start of a non-negative fit, from which the other models derive theirs."""

import numpy as np

from countfactor.backends.interface import Side
from countfactor.backends.step_rule import StepRule
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.likelihoods.poisson import Poisson
from countfactor.models.observations import Observations
from countfactor.solvers.multipliers import Multipliers
from countfactor.solvers.newton import Newton
from countfactor.solvers.parameters import Columns, Parameters
from countfactor.solvers.scaling import balanced
from countfactor.solvers.search import searched


def floor(data: Observations) -> float:
    """The least value of a factor. It keeps every rate positive, and costs nothing visible."""
    mean = data.feature_means.mean()
    return 1e-10 * min(1.0, float(np.sqrt(mean)))


def non_negative_rule(
    data: Observations, likelihood: Likelihood, rank: int, l1: float = 0.0, l2: float = 0.0
) -> StepRule:
    # A rate may fall only so far in one step, unless the loss is exactly quadratic.
    keep = 0.1 if likelihood.curved_by_count else 0.0
    return StepRule(rank, rank, l1, l2, floor(data), keep, likelihood.least_correction)


def plain_newton(data: Observations, likelihood: Likelihood, rank: int) -> Newton:
    """The solver for non-negative factors alone, without penalties."""
    rule = non_negative_rule(data, likelihood, rank)
    return Newton(data.passes, likelihood, rule, rule)


def with_data(data: Observations, rows: np.ndarray, columns: np.ndarray) -> Parameters:
    """Factors, joined by the size factors and by each batch's ratio to the pooled means."""
    return Parameters(Side(rows, data.size_factors), Columns(columns, None, _batch_ratios(data)))


def floored(data: Observations, parameters: Parameters) -> Parameters:
    return parameters.with_factors(*(np.maximum(t, floor(data)) for t in parameters.tables))


def rank_one(data: Observations) -> Parameters:
    parameters = with_data(data, data.relative_depths[:, None], data.feature_means[:, None])
    return floored(data, balanced(parameters)).astype(data.dtype)


def searched_start(
    data: Observations, likelihood: Likelihood, rank: int, rng: np.random.Generator
) -> Parameters:
    """For a sparse likelihood whose mean is about sη."""
    start = searched(lambda k: plain_newton(data, likelihood, k), rank_one(data), rank, rng)
    return floored(data, start)


def poisson_start(
    data: Observations, rank: int, rng: np.random.Generator, iterations: int
) -> Parameters:
    """A Poisson fit: the search, and then some iterations at the wanted rank."""
    start = searched_start(data, Poisson(), rank, rng)
    return plain_newton(data, Poisson(), rank).run(start, iterations, tol=1e-5)


def mixtures(parameters: Parameters, total: float) -> tuple[np.ndarray, np.ndarray]:
    """The same product, as float64, with every factor's column summing to `total`."""
    rows, columns = (table.astype(np.float64) for table in parameters.tables)
    ratio = columns.sum(axis=0) / total
    return rows * ratio, columns / ratio


def _batch_ratios(data: Observations) -> np.ndarray | None:
    if data.batch_labels is None:
        return None
    ones = np.ones((len(data.batch_labels), len(data.feature_means)))
    pooled = Parameters(
        Side(data.depths[:, None]), Columns(data.feature_means[:, None], None, ones)
    )
    passes, unit = data.passes, min(1.0, data.typical_value)
    placed = Multipliers(Poisson(), unit).improved(passes, passes.place(pooled), 1.0)
    return passes.backend.to_host(placed.columns.multipliers)
