"""Coordinate ascent on ELBO = Σ x log Σₖ Bₖ − Σ E mean − KL − Σ log x!, with extrapolation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from countfactor.data.spread import PerRow, RowStore, Spread, rowwise, summed
from countfactor.priors import PoissonMeansPrior
from countfactor.solvers.driver import Pace
from countfactor.solvers.ebpmf.axis import Axis, Shares
from countfactor.solvers.ebpmf.beliefs import Beliefs
from countfactor.solvers.ebpmf.leaps import leapt_counts
from countfactor.solvers.margins import Marginals
from countfactor.solvers.multipliers import Multipliers
from countfactor.solvers.newton import extrapolated
from countfactor.solvers.parameters import Columns, Parameters, Placed
from countfactor.solvers.scaling import factor_sums


@dataclass(frozen=True)
class Fit:
    rows: Beliefs
    columns: Beliefs
    multipliers: np.ndarray | None
    objective: float
    # The pass that finds the ELBO also finds the rows' next counts and exposure.
    row_counts: PerRow
    row_exposure: PerRow
    # The rows' counts before extrapolation, whose change is the direction of the next push.
    plain_counts: PerRow

    @property
    def rank(self) -> int:
        return len(self.rows.priors)

    @property
    def kl(self) -> float:
        return float(summed(np.sum, self.rows.kl) + self.columns.kl.sum())

    @property
    def sizes(self) -> np.ndarray:
        """The counts that each factor is allocated."""
        return summed(np.sum, self.row_counts, 1)

    def placed_like(self, other: Self) -> Self:
        """This fit of plain arrays, with its rows beside the blocks if those of `other` are."""
        if not isinstance(other.row_counts, Spread):
            return self
        put = other.row_counts.store.put
        tables = map(put, (self.row_counts, self.row_exposure, self.plain_counts))
        rows = self.rows.moved(put)
        return type(self)(rows, self.columns, self.multipliers, self.objective, *tables)


@dataclass(frozen=True)
class Sweeps:
    marginals: Marginals
    dtype: type
    sizes: np.ndarray | None
    # The families of the rows' priors and of the columns'.
    families: tuple[PoissonMeansPrior, PoissonMeansPrior]
    # Of the columns; that of the rows is `sizes`.
    background: np.ndarray | None
    batches: Multipliers | None
    # Holds whatever has a number for each row, unless that is in this process.
    store: RowStore | None = None

    def axis(self, multipliers: np.ndarray | None) -> Axis:
        return Axis(self.marginals.passes, self.dtype, self._sizes, multipliers, store=self.store)

    def start(self, parameters: Parameters) -> Fit:
        """The posteriors given the counts that positive point estimates allocate."""
        rows, columns = parameters.astype(self.dtype).tables
        if self.background is not None:
            # The departures then lie around 1, and each row's factors sum to about 1.
            ratio = (factor_sums(columns) / self.background.sum()).astype(self.dtype)
            rows, columns = rows * ratio, columns / ratio
        axis, rank = self.axis(parameters.columns.multipliers), rows.shape[1]
        rows = rowwise(np.ascontiguousarray, self._put(rows.T).T)
        counts = axis.across.counts(columns, rows)
        exposure = axis.across.exposure(rowwise(np.asarray, rows.T, np.float64))
        by_column = Beliefs.learnt((self.families[1],) * rank, counts, exposure, self.background)
        counts, exposure = axis.counts(rows, columns), axis.exposure(by_column.mean)
        by_row = Beliefs.learnt((self.families[0],) * rank, counts, exposure)
        return self.evaluated(by_row, by_column, axis.multipliers)

    def advance(self, fit: Fit, pace: Pace) -> Fit:
        """Update the rows and push them on, then update the columns, which follow them.

        Once a Newton step has failed, the plain updates take over, since they cannot lose.
        """
        axis, multipliers, leap = self.axis(fit.multipliers), fit.multipliers, pace.length == 1
        plain, exposure = fit.row_counts, fit.row_exposure
        if leap:
            plain = leapt_counts(axis, fit.rows.reexposed(exposure), fit.columns)
        counts = (
            rowwise(_pushed, plain, fit.plain_counts, pace.momentum) if pace.momentum else plain
        )
        rows = _updated(fit.rows, counts, exposure)
        exposure = axis.across.exposure(rows.mean)
        if leap:
            counts = leapt_counts(axis.across, fit.columns.reexposed(exposure), rows)
        else:
            counts = axis.across.allocate(fit.columns, rows).counts
        columns = _updated(fit.columns, counts, exposure)
        if self.batches is not None:
            multipliers = improved_multipliers(self.batches, axis, rows, columns)
        return replace(self.evaluated(rows, columns, multipliers), plain_counts=plain)

    def evaluated(self, rows: Beliefs, columns: Beliefs, multipliers: np.ndarray | None) -> Fit:
        axis, marginals = self.axis(multipliers), self.marginals
        shares, exposure = axis.allocate(rows, columns), axis.exposure(columns.mean)
        elbo = summed(np.sum, line_values(shares, self._row_totals, rows, exposure))
        elbo += marginals.column_totals @ columns.peak - columns.kl.sum() - marginals.log_factorials
        if self.batches is not None:
            elbo -= self.batches.loss(axis.passes, Placed([], Columns(None, None, multipliers)))
        objective = float(elbo) if np.isfinite(elbo) else -np.inf
        return Fit(rows, columns, multipliers, objective, shares.counts, exposure, rows.counts)

    @cached_property
    def _sizes(self) -> PerRow | None:
        return self._put(self.sizes)

    @cached_property
    def _row_totals(self) -> PerRow:
        return self._put(self.marginals.row_totals)

    def _put(self, per_row: np.ndarray | None) -> Any:
        return self.store.put(per_row) if self.store else per_row


def line_values(
    shares: Shares, observed: PerRow, own: Beliefs, exposure: PerRow, excused: Any = 0.0
) -> PerRow:
    """Each line's part of the ELBO, given its `observed` total, of which some may be `excused`."""
    expected = rowwise(np.sum, own.mean * exposure, 0)
    values = shares.log_sum + observed * own.peak - expected - own.kl
    return rowwise(np.where, shares.impossible > excused, -np.inf, values)


def improved_multipliers(
    batches: Multipliers, axis: Axis, rows: Beliefs, columns: Beliefs
) -> np.ndarray:
    means = (rowwise(np.ascontiguousarray, side.mean.T) for side in (rows, columns))
    placed = batches.improved(axis.passes, axis.place(*means), 1.0)
    return axis.passes.backend.to_host(placed.columns.multipliers)


def _pushed(counts: np.ndarray, previous: np.ndarray, momentum: float) -> np.ndarray:
    """Extrapolated counts, which are zero just where `counts` are."""
    positive = counts > 0
    return extrapolated(np.where(positive, counts, 1), previous, momentum) * positive


def _updated(side: Beliefs, counts: PerRow, exposure: PerRow) -> Beliefs:
    return Beliefs.learnt(side.priors, counts, exposure, side.background)
