"""A short ascent that shows whether a change in the number of factors pays."""

from collections.abc import Callable

from countfactor.solvers.driver import Ascent, Pace, Schedule, climb
from countfactor.solvers.ebmf.state import Fit

_STRETCH, _MOST_STRETCHES = 2, 25
# A trial is hopeless if this many stretches like its last would leave it short.
_PATIENCE = 6
# It has done enough once a stretch adds less than this share of its lead.
_SETTLED = 0.05


def passing(advance: Callable[[Fit, Pace], Fit], guess: Fit, goal: float) -> Fit | None:
    """Climb from a guess to an ELBO of at least `goal`, or return None."""
    ascent = Ascent(advance(guess, Pace()))
    for stretch in range(1, _MOST_STRETCHES + 1):
        before = ascent.state.objective
        ascent = climb(advance, ascent, Schedule(stretch * _STRETCH, 0.0))
        gain, lead = ascent.state.objective - before, ascent.state.objective - goal
        if gain <= max(_SETTLED * lead, -lead / _PATIENCE):
            break
    return ascent.state if ascent.state.objective >= goal else None
