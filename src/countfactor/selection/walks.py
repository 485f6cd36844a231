"""One family's walk over ranks and scales, and a race between such walks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from countfactor.selection.search import Search, beats, first_within_noise, highest
from countfactor.selection.trials import Trial

# The values tried for a setting that scales the counts. Every search starts from 1.
LADDERS = {
    "c": (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01),
    "pseudocount": tuple(2.0**power for power in range(16, -11, -1)),
}
_OPEN_TO_SEARCH = ("n_components", "use_size_factors", *LADDERS)


@dataclass(frozen=True)
class RankLimits:
    least: int
    most: int
    # Ranks closer than this share are not told apart.
    resolution: float

    def are_apart(self, lower: int, higher: int) -> bool:
        return higher - lower > max(1, self.resolution * higher)

    def below(self, rank: int) -> int:
        return max(self.least, rank - max(1, rank // 4))

    def above(self, rank: int) -> int:
        return min(self.most, rank + max(1, rank // 4))


class Walk:
    """Chooses the settings that are "auto" in `template`, one trial at each step.

    `choice` has the fewest factors within one standard error of the best, and `ranks` holds the
    trials that it was chosen from. `leader` is the best choice of any walk in the same race.
    """

    def __init__(self, search: Search, template: Any, rank: int, limits: RankLimits) -> None:
        self.search, self.template, self.limits = search, template, limits
        self.open = [name for name in _OPEN_TO_SEARCH if _is_open(template, name)]
        rank = min(max(rank, limits.least), limits.most)
        start = {"n_components": rank, "use_size_factors": True, **dict.fromkeys(LADDERS, 1.0)}
        self.choice = search.at(template, **{name: start[name] for name in self.open})
        self.leader = self.choice
        self.ranks: dict[int, Trial] = {}
        self.steps = self._steps()

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self.choice.estimator, name) for name in self.open}

    def is_hopeless(self) -> bool:
        """Whether it is far below even the baseline, or no likely change of rank can save it."""
        baseline = self.search.bench.baseline
        if baseline and self._trails(self.choice, self.leader.score - baseline.score):
            return True
        if len(self.ranks) < 2:
            return False
        *_, second, top = sorted(self.ranks.values(), key=lambda trial: trial.score)
        return self._trails(top, top.score - second.score)

    def _trails(self, trial: Trial, gain: float) -> bool:
        """Whether the leader is clearly ahead, and by more than three times this gain."""
        return beats(self.leader, trial, 3) and self.leader.score - trial.score > 3 * gain

    def _steps(self) -> Iterator[Trial]:
        scales, ranked = LADDERS.keys() & self.open, "n_components" in self.open
        if scales and ranked:
            # A spare factor can stand in for the right scale, and would hide it.
            yield from self._shedding_factors()
        if "use_size_factors" in self.open:
            trial = self.search.at(self.choice.estimator, use_size_factors=False)
            if beats(trial, self.choice, 2):
                self.choice = trial
            yield trial
        for stride in (2, 1):
            for name in scales:
                yield from self._along_ladder(name, stride)
            if ranked and self.choice not in self.ranks.values():
                yield from self._along_ranks()

    def _shedding_factors(self) -> Iterator[Trial]:
        while (rank := self.choice.estimator.n_components) > self.limits.least:
            trial = self.search.at(self.choice.estimator, n_components=self.limits.below(rank))
            if improved := trial.score > self.choice.score:
                self.choice = trial
            yield trial
            if not improved:
                return

    def _along_ladder(self, name: str, stride: int) -> Iterator[Trial]:
        ladder, start = LADDERS[name], self.choice
        for step in (-stride, stride):
            position = ladder.index(getattr(start.estimator, name))
            while 0 <= (position := position + step) < len(ladder):
                trial = self.search.at(start.estimator, **{name: ladder[position]})
                gain = trial.score - self.choice.score
                if improved := beats(trial, self.choice, 0):
                    self.choice = trial
                yield trial
                if not improved or self._trails(trial, gain):
                    break
            if self.choice is not start:
                return

    def _along_ranks(self) -> Iterator[Trial]:
        self.ranks = {self.choice.estimator.n_components: self.choice}
        while rank := self._next_rank():
            self.ranks[rank] = self.search.at(self.choice.estimator, n_components=rank)
            self.choice = first_within_noise([self.ranks[k] for k in sorted(self.ranks)], 1)
            yield self.ranks[rank]

    def _next_rank(self) -> int | None:
        """Step outwards until the best is enclosed, then halve the gaps on both sides."""
        best = highest(self.ranks.values())
        if best.error is not None:
            return None
        low, high = self.choice.estimator.n_components, best.estimator.n_components
        below = max((rank for rank in self.ranks if rank < low), default=None)
        above = min((rank for rank in self.ranks if rank > high), default=None)
        if below is None and low > self.limits.least:
            return self.limits.below(low)
        # A model that drops factors by itself has no use for a higher bound.
        wants_more = best.n_components == high < self.limits.most
        if above is None and wants_more:
            return self.limits.above(high)
        if below is not None and self.limits.are_apart(below, low):
            return (below + low + 1) // 2
        if above is not None and self.limits.are_apart(high, above) and wants_more:
            return (high + above) // 2
        return None


def race(walks: Sequence[Walk]) -> None:
    """Let the walks take turns until each has ended or is hopeless."""
    running = list(walks)
    while running:
        walk = running.pop(0)
        walk.leader = highest(other.choice for other in walks)
        if not walk.is_hopeless() and next(walk.steps, None) is not None:
            running.append(walk)


def _is_open(template: Any, name: str) -> bool:
    return isinstance(value := getattr(template, name, None), str) and value == "auto"
