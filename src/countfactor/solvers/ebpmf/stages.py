"""The order of a fit: sweeps, then fewer factors, then nulls, then convergence."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, repeat

from countfactor.solvers.driver import Ascent, Schedule, climb
from countfactor.solvers.ebpmf.moves import Moves
from countfactor.solvers.ebpmf.sweeps import Fit

# Moves are tried once sweeps gain less than this share of the ELBO.
_LEVEL_TOL = 2e-5
_FIRST_SWEEPS = 2


def ascend(moves: Moves, start: Fit, schedule: Schedule, *, prune: bool) -> Ascent[Fit]:
    """Every accepted move is one iteration. Nulls come late, since a null entry stays null."""
    level = replace(schedule, tol=max(schedule.tol, _LEVEL_TOL))

    def swept(ascent: Ascent[Fit], until: Schedule) -> Ascent[Fit]:
        ascent = climb(moves.sweeps.advance, replace(ascent, converged=False), until)
        return replace(ascent, state=moves.without_vanished(ascent.state)) if prune else ascent

    def moved(ascent: Ascent[Fit], move: Callable[[Fit], Fit]) -> Ascent[Fit]:
        done = len(ascent.objectives)
        if done >= schedule.max_iter or (fit := move(ascent.state)) is ascent.state:
            return ascent
        restarted = replace(ascent, converged=False, trail=())
        return climb(lambda *_: fit, restarted, replace(schedule, max_iter=done + 1))

    # Left to sweep, a spare factor turns into a baseline under all the others, which adds nothing
    # to the means yet costs too much to remove. So pruning begins early.
    ascent = swept(Ascent(start), replace(level, max_iter=min(level.max_iter, _FIRST_SWEEPS)))
    for first in chain([True], repeat(False)):
        rank = ascent.state.rank
        while prune and (smaller := moved(ascent, moves.pruned)) is not ascent:
            ascent = smaller
        if not first and ascent.state.rank == rank:
            break
        ascent = swept(ascent, level)
    ascent = moved(ascent, moves.with_first_nulls)
    for _ in range(2):
        ascent = swept(moved(ascent, moves.with_more_nulls), level)
    ascent = swept(ascent, schedule)
    # Slow sweeps may since have brought a factor without nulls to where it would gain by them.
    first_nulls = partial(_if_clearly_better, moves.with_first_nulls)
    while (spiked := moved(ascent, first_nulls)) is not ascent:
        ascent = swept(moved(spiked, moves.with_more_nulls), schedule)
    return ascent


def _if_clearly_better(move: Callable[[Fit], Fit], fit: Fit) -> Fit:
    rival = move(fit)
    return rival if rival.objective - fit.objective > _LEVEL_TOL * abs(fit.objective) else fit
