"""Held-out scores, kept in a form that gives paired standard errors in constant memory."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from countfactor.data.block import Block
from countfactor.data.matrix import Matrix
from countfactor.data.pieces import PIECE_ENTRIES, runs_of_equal_cost
from countfactor.models.factorization import Factorization

SAFEGUARD = 0.01
# Entries are dealt into a prime number of groups, so that none follows a row or a column.
_GROUPS, _ROW_STRIDE = 8191, 5063
_WILD_SHARE = 0.001


@dataclass(frozen=True)
class Scores:
    """The summed scores and weights of the held-out entries in each of many groups."""

    sums: np.ndarray
    weights: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums, self.weights + other.weights)

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.weights.sum())

    def against(self, other: Self, *, tamed: bool = False) -> tuple[float, float]:
        """The mean difference from other scores of the same entries, and its standard error.

        One wild prediction makes the error as large as the difference, however large that is.
        A `tamed` error gives the few most extreme groups no more weight than the next.
        """
        delta, groups = self.mean - other.mean, max(2, int(np.count_nonzero(self.weights)))
        differences = self.sums - other.sums
        if tamed:
            limit = np.quantile(np.abs(differences[self.weights > 0]), 1 - _WILD_SHARE)
            differences = np.clip(differences, -limit, limit)
        residuals = differences - differences.sum() / self.weights.sum() * self.weights
        spread = np.sqrt(np.square(residuals).sum() * groups / (groups - 1))
        return delta, float(spread / self.weights.sum())


class Rule(Protocol):
    def __call__(
        self, model: Factorization, x: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """The score of each entry. Higher is better."""


@dataclass(frozen=True)
class LogProbability:
    """log P(x), after adding safeguard · min(b, 1) to the mean, b being the rank-one mean.

    A fitted mean may be exactly 0 where a held-out count is not. The addition is the same for
    every model, and the limit of 1 keeps it from biasing large means.
    """

    row_shares: np.ndarray
    column_totals: np.ndarray
    safeguard: float
    exposure: float

    @classmethod
    def around(cls, rank_one: Factorization, safeguard: float, exposure: float) -> Self:
        """Every row and column gets half a count more, so that b is positive in empty ones."""
        rows, columns = (
            side.astype(np.float64).ravel() for side in (rank_one.embedding_, rank_one.components_)
        )
        if rank_one.size_factors_ is not None:
            rows = rows * rank_one.size_factors_
        row_totals, column_totals = rows * columns.sum() + 0.5, columns * rows.sum() + 0.5
        return cls(row_totals / row_totals.sum(), column_totals, safeguard, exposure)

    def __call__(
        self, model: Factorization, x: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        baseline = self.exposure * self.row_shares[rows] * self.column_totals[columns]
        extra: Any = self.safeguard * np.minimum(baseline, 1)
        if self.exposure != 1:
            extra += (self.exposure - 1) * model.expected_at(rows, columns)
        return model.log_probability_at(x, rows, columns, extra_mean=extra)


def negative_squared_error(
    model: Factorization, x: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    return -np.square(x - model.expected_at(rows, columns))


def score(model: Factorization, test: Matrix, rule: Rule, by_column: np.ndarray | None) -> Scores:
    """Score the stored entries of `test`."""
    rows = test.split(np.arange(test.shape[0]))
    return test.runner.total(
        _score_block, test.blocks, rows, model=model, rule=rule, by_column=by_column
    )


def _score_block(
    block: Block, rows: np.ndarray, model: Factorization, rule: Rule, by_column: np.ndarray | None
) -> Scores:
    entries, total = block.by_row, Scores(np.zeros(_GROUPS), np.zeros(_GROUPS))
    for run in runs_of_equal_cost(entries.indptr, PIECE_ENTRIES):
        piece = entries.row_range(run)
        i, j = np.repeat(rows[run], piece.lengths), piece.indices.astype(np.intp)
        groups, weights = (i * _ROW_STRIDE + j) % _GROUPS, piece.weights_or_ones()
        if by_column is not None:
            weights = weights * by_column[j]
        with np.errstate(all="ignore"):
            values = weights * rule(model, piece.values.astype(np.float64), i, j)
        total += Scores(np.bincount(groups, values, _GROUPS), np.bincount(groups, weights, _GROUPS))
    return total
