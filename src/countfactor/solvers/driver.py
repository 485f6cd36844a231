"""The one loop behind every model: iteration, extrapolation, stopping and history."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, Self, TypeVar

# Convergence is judged on this many iterations, since any one of them may be a rejected push.
WINDOW = 8
# A path has levelled off, and a detour is worth its cost, by this looser rule.
_LEVEL_WINDOW, _LEVEL_TOL = 3, 1e-5
_MOST_MOMENTUM = 0.99


class Scored(Protocol):
    @property
    def objective(self) -> float:
        """Higher is better."""


State = TypeVar("State", bound=Scored)


@dataclass(frozen=True)
class Pace:
    """How boldly to take the next step, adapted as in Ang and Gillis (2019)."""

    # Each new block of parameters is pushed on by this multiple of its last change.
    momentum: float = 0.0
    # The share of the proposed step to take. It falls below 1 only when a plain step failed.
    length: float = 1.0
    planned: float = 0.7
    ceiling: float = _MOST_MOMENTUM

    @property
    def is_bold(self) -> bool:
        """Whether no push has failed lately."""
        return self.ceiling == _MOST_MOMENTUM

    def after_success(self) -> Self:
        if self.length < 1:
            return replace(self, length=2 * self.length)
        if not self.momentum:
            return replace(self, momentum=self.planned)
        planned = min(self.ceiling, 1.1 * self.planned)
        return type(self)(planned, 1.0, planned, min(_MOST_MOMENTUM, 1.05 * self.ceiling))

    def after_failure(self) -> Self:
        if self.momentum:
            return type(self)(0.0, 1.0, 0.85 * self.planned, self.planned)
        return replace(self, length=self.length / 4 if self.length < 1 else 0.5)


@dataclass(frozen=True)
class Ascent(Generic[State]):
    """A fit in progress, with the best objective and the clock after each iteration."""

    state: State
    pace: Pace = field(default_factory=Pace)
    objectives: tuple[float, ...] = ()
    seconds: tuple[float, ...] = ()
    # The latest objectives of the path that led to `state`.
    trail: tuple[float, ...] = ()
    # The best state, while a detour has not yet passed it.
    fallback: State | None = None
    detoured: bool = False
    converged: bool = False

    @property
    def best(self) -> State:
        return self.state if self.fallback is None else self.fallback


class Journal(Protocol):
    """Keeps the ascents of a fit's climbs for a later process."""

    def resume(self, ascent: Ascent) -> Ascent: ...

    def record(self, ascent: Ascent) -> None: ...


@dataclass(frozen=True)
class Schedule:
    """Stop once the mean gain of an iteration is below tol · max(|objective|, `least_size`)."""

    max_iter: int
    tol: float
    least_size: float = 1.0
    started: float = field(default_factory=time.perf_counter)
    watch: Callable[[Ascent], None] | None = None
    journal: Journal | None = None

    def is_flat(self, trail: tuple[float, ...], window: int, tol: float) -> bool:
        if len(trail) <= window:
            return False
        return trail[-1] - trail[-1 - window] < window * tol * max(abs(trail[-1]), self.least_size)


def climb(
    advance: Callable[[State, Pace], State],
    ascent: Ascent[State],
    schedule: Schedule,
    detour: Callable[[State], State] | None = None,
) -> Ascent[State]:
    """Continue an ascent, discarding any step that lowers the objective.

    Once it levels off, `detour` may restart it elsewhere, to leave a shallow optimum; the old
    state is kept until the new path passes it. Neither function may change the state it is given.
    """
    if schedule.journal:
        ascent = schedule.journal.resume(ascent)
    # A resumed clock goes on from where it stopped.
    ahead = max(ascent.seconds, default=0) - (time.perf_counter() - schedule.started)
    schedule = replace(schedule, started=schedule.started - max(0, ahead))
    while not ascent.converged and len(ascent.objectives) < schedule.max_iter:
        if schedule.is_flat(ascent.trail, _LEVEL_WINDOW, max(schedule.tol, _LEVEL_TOL)):
            if ascent.fallback is not None:
                ascent = replace(ascent, state=ascent.fallback, fallback=None, trail=())
            elif detour and not ascent.detoured:
                ascent = replace(
                    ascent,
                    state=detour(ascent.state),
                    fallback=ascent.state,
                    pace=Pace(),
                    trail=(),
                    detoured=True,
                )
        ascent = _stepped(ascent, advance(ascent.state, ascent.pace), schedule)
        if schedule.journal:
            schedule.journal.record(ascent)
        if schedule.watch:
            schedule.watch(ascent)
    return ascent


def trial_climb(
    advance: Callable[[State, Pace], State],
    start: State,
    most_steps: int,
    has_decided: Callable[[float, float], bool],
) -> State:
    """Climb two steps at a time, until `has_decided(objective, the gain of those two)`."""
    ascent = Ascent(start)
    for steps in range(2, most_steps + 1, 2):
        before = ascent.state.objective
        ascent = climb(advance, ascent, Schedule(steps, 0.0))
        if has_decided(ascent.state.objective, ascent.state.objective - before):
            break
    return ascent.state


def _stepped(ascent: Ascent[State], candidate: State, schedule: Schedule) -> Ascent[State]:
    improved = candidate.objective >= ascent.state.objective
    state, fallback = candidate if improved else ascent.state, ascent.fallback
    if fallback is not None and state.objective >= fallback.objective:
        fallback = None
    trail = (*ascent.trail[-WINDOW:], state.objective)
    return Ascent(
        state,
        ascent.pace.after_success() if improved else ascent.pace.after_failure(),
        (*ascent.objectives, (state if fallback is None else fallback).objective),
        (*ascent.seconds, time.perf_counter() - schedule.started),
        trail,
        fallback,
        ascent.detoured,
        fallback is None and schedule.is_flat(trail, WINDOW, schedule.tol),
    )
