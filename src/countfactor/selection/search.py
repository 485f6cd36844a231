"""Walking over ranks and scales, towards the simplest model that the held-out data allow."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from countfactor.selection.comparison import describe
from countfactor.selection.trials import Bench, Trial
from countfactor.selection.warm_starts import warm_start

MOST_RANK = 100
# Fits that are only compared stop sooner than the one that is returned.
_TOL, _MOST_ITERATIONS = 1e-5, 200
# A difference below this share of the score is within the precision of those fits.
_NEGLIGIBLE = 1e-4
# The values tried for a setting that scales the counts, from the simplest model on.
LADDERS = {
    "c": (100.0, 10.0, 1.0, 0.1, 0.01, 0.001),
    "pseudocount": tuple(2.0**power for power in range(10, -11, -1)),
}


def beats(trial: Trial, other: Trial, errors: float) -> bool:
    """Whether a trial is ahead by more than so many standard errors."""
    if trial.error is not None or other.error is not None:
        return trial.error is None
    delta, error = trial.against(other)
    return delta > max(errors * error, _NEGLIGIBLE * abs(other.score))


def simplest(trials: Sequence[Trial], errors: float) -> Trial:
    """The first trial that the one with the highest score does not beat."""
    top = max(trials, key=lambda trial: trial.score)
    return next(trial for trial in trials if not beats(top, trial, errors))


@dataclass
class Search:
    """Tries variants of estimators, each once, and remembers them by name."""

    bench: Bench
    most_rank: int
    watch: Callable[[str], None]
    trials: dict[str, Trial] = field(default_factory=dict)

    def at(self, template: Any, near: Trial | None = None, **settings: Any) -> Trial:
        """The trial of `template` with these settings, started from `near` where that is possible."""
        estimator = clone(template).set_params(**settings)
        estimator.set_params(
            tol=max(estimator.tol, _TOL),
            max_iter=min(estimator.max_iter, _MOST_ITERATIONS),
            verbose=False,
        )
        name = name_of(estimator)
        if name not in self.trials:
            self.watch(name)
            fits = () if near is None else near.fits
            self.trials[name] = self.bench.run(
                estimator, lambda split: warm_start(estimator, fits[split]) if fits else None
            )
        return self.trials[name]

    def best_rank(self, start: Trial) -> Trial:
        """The fewest factors within a standard error of the best, in steps of about a fifth."""
        tried = {start.estimator.n_components: start}
        while True:
            chosen = simplest([tried[rank] for rank in sorted(tried)], 1)
            top = max(tried.values(), key=lambda trial: trial.score)
            wanted = [
                (rank, near)
                for near in (top, chosen)
                for rank in self._neighbours(near, tried, upwards=near is top is chosen)
            ]
            if not wanted or top.error is not None:
                return chosen
            rank, near = wanted[0]
            tried[rank] = self.at(start.estimator, near, n_components=rank)

    def best_scale(self, start: Trial, setting: str) -> Trial:
        """Follow a setting's ladder in whichever direction the score rises."""
        ladder, best = LADDERS[setting], start
        for direction in (-1, 1):
            position = ladder.index(getattr(best.estimator, setting))
            while 0 <= (position := position + direction) < len(ladder):
                trial = self.at(best.estimator, best, **{setting: ladder[position]})
                if not beats(trial, best, 0):
                    break
                best = trial
            if best is not start:
                break
        return best

    def _neighbours(self, trial: Trial, tried: Iterable[int], upwards: bool) -> list[int]:
        """The next rank on each side, unless one about as close has been tried."""
        rank = trial.estimator.n_components
        step = max(1, rank // 5)
        others = np.array([other for other in tried if other != rank])
        found = []
        if (
            upwards
            and rank < self.most_rank
            and not ((others > rank) & (others <= rank + step)).any()
        ):
            found.append(min(rank + step, self.most_rank))
        if rank > 1 and not ((others < rank) & (others >= rank - step)).any():
            found.append(rank - step)
        return found


def name_of(estimator: Any) -> str:
    return f"{describe(estimator)} k={estimator.n_components}"
