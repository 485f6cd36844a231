"""Jumps that sweeps cannot make: losing a factor, and making entries null."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from countfactor.data.spread import PerRow, fetched, rowwise
from countfactor.likelihoods.poisson import Poisson
from countfactor.solvers.driver import trial_climb
from countfactor.solvers.ebpmf.axis import Axis
from countfactor.solvers.ebpmf.beliefs import Beliefs, Priors
from countfactor.solvers.ebpmf.lines import Lines, negligible
from countfactor.solvers.ebpmf.sweeps import Fit, Sweeps
from countfactor.solvers.newton import Newton
from countfactor.solvers.parameters import Parameters
from countfactor.solvers.scaling import balanced
from countfactor.solvers.search import merge_candidates, merged

_MERGES, _DROPS, _FINALISTS = 6, 3, 3
_NEWTON_ITERATIONS, _MOST_SWEEPS, _PATIENCE = 6, 40, 6
_VANISHED, _HOPELESS = 1e-8, 0.25
# Entries with fewer counts than these are tried as the first nulls.
_NEGLIGIBLE = (0.01, 0.3, 2.0)


@dataclass(frozen=True)
class Moves:
    """Each move returns a fit with a higher ELBO, or the one that it was given."""

    sweeps: Sweeps
    newton_at: Callable[[int], Newton]
    # The merges and drops that failed, as the rank and then the factors.
    refused: set[tuple[int, ...]] = field(default_factory=set)

    def without_vanished(self, fit: Fit) -> Fit:
        """Drop the factors that sweeps have emptied, which changes the ELBO only by rounding."""
        sizes = fit.sizes
        kept = np.flatnonzero(sizes > min(_VANISHED, _VANISHED * sizes.max()))
        if len(kept) == fit.rank:
            return fit
        rival = self._evaluated(fit, fit.rows.take_factors(kept), fit.columns.take_factors(kept))
        return replace(rival, objective=max(rival.objective, fit.objective))

    def pruned(self, fit: Fit) -> Fit:
        """Merge two factors or drop one, and let the others make up for it."""
        if fit.rank == 1:
            return fit
        newton = self.newton_at(fit.rank - 1)
        passes = newton.passes
        smaller = self._smaller(fit, newton.row_rule.floor)
        moves = sorted(smaller, key=lambda m: passes.total(Poisson(), passes.place(smaller[m])))
        # A refit forgets where it began, and the ELBO to beat has only risen since.
        if moves[0] in self.refused:
            return fit
        for move in moves[:_FINALISTS]:
            start = self.sweeps.start(balanced(newton.run(smaller[move], _NEWTON_ITERATIONS)))
            if (rival := self._chasing(start, fit.objective)).objective >= fit.objective:
                return rival
            self.refused.add(move)
            # A factor costs about its divergence. Far beyond that, worse candidates have no hope.
            if fit.objective - rival.objective > _HOPELESS * fit.kl / fit.rank:
                break
        return fit

    def with_first_nulls(self, fit: Fit) -> Fit:
        """A spike has no weight until some counts are exactly 0, so many must go at once."""
        for least in _NEGLIGIBLE:
            axis = self.sweeps.axis(fit.multipliers)
            rows = _cut(fit.rows, fit.row_exposure, least)
            if (rival := self._evaluated(fit, rows, fit.columns)).objective > fit.objective:
                fit = rival
            columns = _cut(fit.columns, axis.across.exposure(fit.rows.mean), least)
            if (rival := self._evaluated(fit, fit.rows, columns)).objective > fit.objective:
                fit = rival
        return fit

    def with_more_nulls(self, fit: Fit) -> Fit:
        axis = self.sweeps.axis(fit.multipliers)
        rows, columns = fit.rows, fit.columns
        # A row needs nothing of the other rows, so each block tries its own.
        arrays = axis.by_block(_with_nulls, columns, rows.priors, *rows.arrays, results=5)
        rows = Beliefs(rows.priors, *arrays)
        arrays = _with_nulls(axis.across, rows, columns.priors, *columns.arrays)
        rival = self._evaluated(fit, rows, Beliefs(columns.priors, *arrays))
        return rival if rival.objective > fit.objective else fit

    def _evaluated(self, fit: Fit, rows: Beliefs, columns: Beliefs) -> Fit:
        return self.sweeps.evaluated(rows, columns, fit.multipliers)

    def _smaller(self, fit: Fit, floor: float) -> dict[tuple[int, ...], Parameters]:
        rows, columns = (np.maximum(fetched(s.mean).T, floor) for s in (fit.rows, fit.columns))
        pairs = merge_candidates(rows, columns, _MERGES)
        tables = {(fit.rank, *pair): merged(rows, columns, pair) for pair in pairs}
        for k in np.argsort(fit.sizes, kind="stable")[:_DROPS]:
            tables[fit.rank, k] = np.delete(rows, k, axis=1), np.delete(columns, k, axis=1)
        axis = replace(self.sweeps, store=None).axis(fit.multipliers)
        return {move: axis.parameters(*pair).astype(axis.dtype) for move, pair in tables.items()}

    def _chasing(self, start: Fit, goal: float) -> Fit:
        """Sweep until the goal is passed, or is too far for the present rate of gain."""

        def has_decided(objective: float, gain: float) -> bool:
            return not 0 < goal - objective < _PATIENCE * gain

        return trial_climb(self.sweeps.advance, start, _MOST_SWEEPS, has_decided)


def _with_nulls(axis: Axis, other: Beliefs, priors: Priors, *arrays: Any) -> tuple[PerRow, ...]:
    lines = Lines.facing(axis, other)
    return lines.with_nulls(lines.judged(Beliefs(priors, *arrays))).beliefs.arrays


def _cut(side: Beliefs, exposure: PerRow, least: float) -> Beliefs:
    counts = side.counts * ~rowwise(negligible, side.counts, least)
    return Beliefs.learnt(side.priors, counts, exposure, side.background)
