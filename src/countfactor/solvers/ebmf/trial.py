"""A short ascent that shows whether a change in the number of factors pays."""

from collections.abc import Callable

from countfactor.solvers.driver import Pace, trial_climb
from countfactor.solvers.ebmf.state import Fit

_MOST_SWEEPS = 50
# A trial is hopeless if this many pairs of sweeps like its last would leave it short.
_PATIENCE = 6
# It has done enough once a pair adds less than this share of its lead.
_SETTLED = 0.05


def passing(advance: Callable[[Fit, Pace], Fit], guess: Fit, goal: float) -> Fit | None:
    """Climb from a guess to an ELBO of at least `goal`, or return None."""

    def has_decided(objective: float, gain: float) -> bool:
        return gain <= max(_SETTLED * (objective - goal), (goal - objective) / _PATIENCE)

    fit = trial_climb(advance, advance(guess, Pace()), _MOST_SWEEPS, has_decided)
    return fit if fit.objective >= goal else None
