"""Solving lines with the other side and the priors frozen.

Each line is pushed, judged and stopped on its own, so its answer does not depend on its company.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from countfactor.solvers.ebpmf.axis import Axis, exposed
from countfactor.solvers.ebpmf.beliefs import Beliefs, Priors, starting_background
from countfactor.solvers.ebpmf.sweeps import line_values, pushed

_MOST_STEPS, _STEPS_PER_NULL = 300, 3
# A line is done when no factor's count moves by more than this share of the line's total.
_TOLERANCE = {4: 1e-4, 8: 1e-6}


class Solution(NamedTuple):
    beliefs: Beliefs
    values: np.ndarray
    # The counts that these beliefs allocate.
    counts: np.ndarray

    def where(self, chosen: np.ndarray, other: "Solution") -> "Solution":
        return Solution(
            self.beliefs.where(chosen, other.beliefs),
            np.where(chosen, self.values, other.values),
            np.where(chosen, self.counts, other.counts),
        )

    def or_better(self, other: "Solution") -> "Solution":
        return other.where(other.values > self.values, self)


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

    def start(self, priors: Priors, point: np.ndarray, background: bool) -> Solution:
        """From positive point estimates, lines × factors."""
        dtype, means = self.axis.dtype, _uninformed(priors).mean
        counts = self.axis.share(point.astype(dtype), self.other.geometric(dtype)).counts
        counts = exposed(counts, self.exposure * means)
        scale = starting_background(counts, self.exposure, means[:, 0]) if background else None
        return self.judged(Beliefs.given(priors, counts, self.exposure, scale))

    def solved(self, start: Solution, steps: int = _MOST_STEPS) -> Solution:
        """Nesterov's method, restarted in a line whenever it loses there."""
        best, previous = start, start.beliefs.counts
        tolerance = _TOLERANCE[np.dtype(self.axis.dtype).itemsize] * self.observed
        run, length = np.ones(len(tolerance)), np.ones(len(tolerance))
        active = np.ones(len(tolerance), dtype=bool)
        for _ in range(steps):
            counts = pushed(best.counts, previous, run / (run + 2))
            trial = self._stepped(best.beliefs, counts, length)
            gained = active & (trial.values >= best.values)
            moved = np.abs(trial.counts - best.beliefs.counts).max(axis=0)
            length = np.where(gained | (run > 0), length, length / 4)
            active &= (moved > tolerance) & (length > 0.01)
            previous = np.where(gained, best.counts, previous)
            best, run = trial.where(gained, best), np.where(gained, run + 1, 0)
            if not active.any():
                break
        return best

    def with_nulls(self, start: Solution) -> Solution:
        """Make each line's smallest entries null, one by one, for as long as that gains."""
        priors, best = start.beliefs.priors, start
        spiked = _uninformed(priors).null
        active = np.ones(len(self.observed), dtype=bool)
        for _ in priors[1:]:
            sizes = np.where(spiked & (best.counts > 0), best.counts, np.inf)
            active &= np.isfinite(sizes).any(axis=0) & ((best.counts > 0).sum(axis=0) > 1)
            if not active.any():
                break
            counts = best.counts.copy()
            counts[sizes.argmin(axis=0)[active], active] = 0
            trial = self.solved(self._stepped(best.beliefs, counts, 0.0), _STEPS_PER_NULL)
            active &= trial.values > best.values
            best = trial.where(active, best)
        return best

    def _stepped(
        self, beliefs: Beliefs, counts: np.ndarray, length: float | np.ndarray
    ) -> Solution:
        background = beliefs.next_background(counts, self.exposure, length)
        return self.judged(Beliefs.given(beliefs.priors, counts, self.exposure, background))


def _uninformed(priors: Priors) -> Beliefs:
    """The priors' own moments, as one line."""
    nothing = np.zeros((len(priors), 1))
    return Beliefs.given(priors, nothing, nothing)
