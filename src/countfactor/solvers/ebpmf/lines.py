"""Solving lines with the other side and the priors frozen.

Each line is pushed, judged and stopped on its own, so its answer does not depend on its company.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from countfactor.backends.step_rule import StepRule
from countfactor.data.spread import RowStore
from countfactor.likelihoods.poisson import Poisson
from countfactor.solvers.ebpmf.axis import Axis
from countfactor.solvers.ebpmf.beliefs import Beliefs, Priors, exposed
from countfactor.solvers.ebpmf.leaps import leapt_counts
from countfactor.solvers.ebpmf.sweeps import line_values
from countfactor.solvers.projection import solve_rows

_MOST_STEPS, _STEPS_PER_NULL, _SWEEPS = 100, 2, 20
_NEWTON_STEPS_PER_ROW = 4
_NEGLIGIBLE, _PATIENCE = 0.1, 2
# A line is done when no factor's count moves by more than this share of the line's total.
_TOLERANCE = {4: 1e-3, 8: 1e-6}
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Solution:
    beliefs: Beliefs
    values: np.ndarray
    # The counts that these beliefs allocate.
    counts: np.ndarray

    def take(self, lines: np.ndarray) -> Self:
        return self._combined(lambda own: own.take(lines, axis=-1))

    def put(self, lines: np.ndarray, part: Self) -> Self:
        def written(own: np.ndarray, new: np.ndarray) -> np.ndarray:
            own = own.copy()
            own[..., lines] = new
            return own

        return self._combined(written, part)

    def where(self, chosen: np.ndarray, other: Self) -> Self:
        return self._combined(partial(np.where, chosen), other)

    @classmethod
    def joined(cls, parts: Sequence[Self], store: RowStore) -> Self:
        return parts[0]._combined(lambda *pieces: store.assemble(pieces), *parts[1:])

    def unless_worse(self, other: Self) -> Self:
        """This solution in as many lines as can have it without a total below the other's."""
        gains = np.nan_to_num(self.values - other.values, nan=-np.inf, posinf=0, neginf=-np.inf)
        order = np.argsort(-gains, kind="stable")
        chosen = np.empty(len(gains), dtype=bool)
        chosen[order] = np.cumsum(gains[order]) >= -_ROUNDING * np.abs(other.values).sum()
        return self.where(chosen, other)

    def _combined(self, combine: Callable[..., Any], *others: Self) -> Self:
        """Apply a function to the matching arrays of solutions that have the same priors."""

        def arrays(*holders: Any) -> dict[str, Any]:
            names = (
                n for n in fields(holders[0]) if isinstance(getattr(holders[0], n.name), np.ndarray)
            )
            return {n.name: combine(*(getattr(h, n.name) for h in holders)) for n in names}

        beliefs = replace(self.beliefs, **arrays(self.beliefs, *(o.beliefs for o in others)))
        return type(self)(beliefs, **arrays(self, *others))


@dataclass(frozen=True)
class Lines:
    axis: Axis
    other: Beliefs
    exposure: np.ndarray
    # Each line's total, as the counts that some factor can explain and those that none can.
    observed: np.ndarray
    excused: np.ndarray

    @classmethod
    def facing(cls, axis: Axis, other: Beliefs) -> Self:
        exposure = axis.exposure(other.mean)
        shares = axis.share(np.ones(exposure.shape[::-1], axis.dtype), other.geometric(axis.dtype))
        return cls(axis, other, exposure, shares.counts.sum(axis=0), shares.impossible)

    def judged(self, beliefs: Beliefs) -> Solution:
        shares = self.axis.allocate(beliefs, self.other)
        values = line_values(shares, self.observed, beliefs, self.exposure, self.excused)
        return Solution(beliefs, values, exposed(shares.counts, self.exposure))

    def start(self, priors: Priors, point: np.ndarray) -> Solution:
        """From positive point estimates, lines × factors."""
        dtype = self.axis.dtype
        counts = self.axis.counts(point.astype(dtype), self.other.geometric(dtype))
        counts = exposed(counts, self.exposure * _uninformed(priors).mean)
        return self.judged(Beliefs.given(priors, counts, self.exposure))

    def solved(self, start: Solution, steps: int = _MOST_STEPS, leaps: Any = True) -> Solution:
        """Newton steps. A line that loses by one takes the plain update, which cannot lose."""
        best, tolerance = start, _TOLERANCE[np.dtype(self.axis.dtype).itemsize] * self.observed
        active = np.ones(len(tolerance), dtype=bool)
        leaps = active & leaps
        for left in reversed(range(steps)):
            leapt = leapt_counts(self.axis, best.beliefs, self.other, _SWEEPS)
            counts = exposed(np.where(leaps, leapt, best.counts), self.exposure)
            trial = self._stepped(best.beliefs, counts)
            gained = active & (trial.values >= best.values)
            moved = np.abs(counts - best.beliefs.counts).max(axis=0)
            active &= (moved > tolerance) & (gained | leaps)
            best, leaps = trial.where(gained, best), gained
            if not (left and active.any()):
                break
            if self._worth_narrowing(active):
                rows = np.flatnonzero(active)
                return best.put(rows, self._take(rows).solved(best.take(rows), left, leaps[rows]))
        return best

    def with_nulls(self, start: Solution) -> Solution:
        """Try each line's negligible entries as nulls together, and then others one by one."""
        spiked = _uninformed(start.beliefs.priors).null
        if not spiked.any():
            return start
        best = self._nulled(start, spiked & negligible(start.counts, _NEGLIGIBLE))[0]
        return self._with_single_nulls(best, spiked & (best.counts > 0), _PATIENCE)

    def _with_single_nulls(self, best: Solution, untried: np.ndarray, patience: Any) -> Solution:
        """Smallest first, until a line has failed `patience` times."""
        patience = np.full(len(self.observed), patience)
        while True:
            active = (patience > 0) & untried.any(axis=0) & ((best.counts > 0).sum(axis=0) > 1)
            if not active.any():
                return best
            if self._worth_narrowing(active):
                rows = np.flatnonzero(active)
                rest = best.take(rows), untried[:, rows], patience[rows]
                return best.put(rows, self._take(rows)._with_single_nulls(*rest))
            smallest = np.where(untried, best.counts, np.inf).argmin(axis=0)
            chosen = active & (np.arange(len(untried))[:, None] == smallest)
            best, gained = self._nulled(best, chosen)
            untried, patience = untried & ~chosen, patience - ~gained

    def _nulled(self, best: Solution, entries: np.ndarray) -> tuple[Solution, np.ndarray]:
        trial = self._stepped(best.beliefs, best.counts * ~entries)
        trial = self.solved(trial, _STEPS_PER_NULL)
        gained = entries.any(axis=0) & (trial.values > best.values)
        return trial.where(gained, best), gained

    def _worth_narrowing(self, active: np.ndarray) -> bool:
        return self.axis.of_rows and 3 * active.sum() <= len(active)

    def _take(self, rows: np.ndarray) -> Self:
        per_row = self.exposure[:, rows], self.observed[rows], self.excused[rows]
        return type(self)(self.axis.take_rows(rows), self.other, *per_row)

    def _stepped(self, beliefs: Beliefs, counts: np.ndarray) -> Solution:
        return self.judged(Beliefs.given(beliefs.priors, counts, self.exposure, beliefs.background))


def solved_rows(axis: Axis, columns: Beliefs, priors: Priors, rule: StepRule) -> Solution:
    """Each row on its own: towards its maximum likelihood first, as in the start of a fit."""
    matrix = axis.passes.matrix
    if not matrix.runner.resident:
        # The many passes then cost one round trip, or one reading of each block.
        store = RowStore(matrix)
        spread = replace(axis, sizes=store.put(axis.sizes), store=store)
        parts = store.gather(spread.by_block(solved_rows, columns, priors, rule))
        return Solution.joined(parts, store)
    lines = Lines.facing(axis, columns)
    even = lines.observed / np.maximum(lines.exposure.sum(axis=0), 1e-300)
    tables = np.repeat(even[:, None], len(priors), axis=1), columns.mean.T
    placed = axis.place(*(np.maximum(t, rule.floor).astype(axis.dtype, "C") for t in tables))
    rows = axis.passes.map_rows(
        solve_rows, placed, likelihood=Poisson(), rule=rule, most_steps=_NEWTON_STEPS_PER_ROW
    )
    point = axis.passes.collect(replace(placed, rows=rows)).rows.factors
    dense = lines.solved(lines.start(priors, point))
    sparse = lines.with_nulls(dense)
    return dense if sparse is dense else lines.solved(sparse)


def negligible(counts: np.ndarray, least: float) -> np.ndarray:
    """The counts below `least` that are also small within their line."""
    return counts < np.minimum(least, 0.1 * counts.max(axis=0))


def _uninformed(priors: Priors) -> Beliefs:
    """The priors' own moments, as one line."""
    nothing = np.zeros((len(priors), 1))
    return Beliefs.given(priors, nothing, nothing)
