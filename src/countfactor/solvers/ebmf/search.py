"""The whole fit: add factors, backfit, remove factors, and repeat until nothing changes."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from countfactor.solvers.driver import Ascent, Schedule, climb
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.greedy import with_another_factor
from countfactor.solvers.ebmf.null_check import with_one_fewer, without_dead
from countfactor.solvers.ebmf.state import Fit

# The number of factors is first reviewed at this tolerance, long before convergence.
_ROUGH_TOL = 1e-5
# A factor must be worth this much ELBO: its priors' free parameters gain a little even on noise.
_LEAST_WORTH, _LEAST_WORTH_PER_ENTRY = 3.0, 1.5e-8
# A new factor must be worth this many times more, so that adding and dropping cannot cycle.
_ENTRY_FEE = 1.25


@dataclass(frozen=True)
class Search:
    backfit: Backfit
    priors: tuple[Any, Any]
    # No factor is added beyond this many.
    most_factors: int
    prunes: bool
    backfits: bool
    rng: np.random.Generator

    def run(self, start: Fit, schedule: Schedule) -> Ascent[Fit]:
        ascent = Ascent(self._grown(without_dead(self.backfit, start)))
        if not self.backfits:
            return Ascent(self._pruned(ascent.state), converged=True)
        for tol in sorted({max(schedule.tol, _ROUGH_TOL), schedule.tol}, reverse=True):
            ascent = self._reviewed(replace(ascent, converged=False), replace(schedule, tol=tol))
        return ascent

    def _reviewed(self, ascent: Ascent[Fit], schedule: Schedule) -> Ascent[Fit]:
        while True:
            ascent = climb(self.backfit.advance, ascent, schedule)
            fit = self._pruned(ascent.state)
            if not ascent.converged:
                return _resumed(ascent, fit)
            fit = self._grown(fit)
            if fit is ascent.state:
                return ascent
            ascent = _resumed(ascent, fit)

    @property
    def _worth(self) -> float:
        return max(_LEAST_WORTH, _LEAST_WORTH_PER_ENTRY * self.backfit.data.total_weight)

    def _grown(self, fit: Fit) -> Fit:
        least_gain = _ENTRY_FEE * self._worth
        while fit.rank < self.most_factors:
            larger = with_another_factor(self.backfit, fit, self.priors, least_gain, self.rng)
            if larger is None:
                break
            fit = replace(larger, previous=None, sweeps=0)
        return fit

    def _pruned(self, fit: Fit) -> Fit:
        fit = without_dead(self.backfit, fit)
        while self.prunes and (smaller := with_one_fewer(self.backfit, fit, self._worth)):
            fit = without_dead(self.backfit, smaller)
        return fit


def _resumed(ascent: Ascent[Fit], fit: Fit) -> Ascent[Fit]:
    """Go on from `fit`, discarding any last steps that owed their lead to a worthless factor."""
    kept = bisect_right(ascent.objectives, fit.objective)
    return Ascent(fit, objectives=ascent.objectives[:kept], seconds=ascent.seconds[:kept])
