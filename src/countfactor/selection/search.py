"""The trials of one search, and when one of them counts as better than another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from sklearn.base import clone

from countfactor.selection.comparison import describe
from countfactor.selection.trials import Bench, Trial
from countfactor.selection.warm_starts import warm_start

# Fits that are only compared stop sooner than the one that is returned.
_TOL, _MOST_ITERATIONS = 3e-5, 200
# A difference below this share of the score is within the precision of those fits.
_NEGLIGIBLE = 1e-4


def beats(trial: Trial, other: Trial, errors: float) -> bool:
    """Whether a trial is ahead by more than so many standard errors."""
    if trial.error is not None or other.error is not None:
        return trial.error is None
    delta, error = trial.against(other)
    return delta > max(errors * error, _NEGLIGIBLE * abs(other.score))


def highest(trials: Iterable[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.score)


def first_within_noise(trials: list[Trial], errors: float) -> Trial:
    """The first trial that the highest does not beat."""
    top = highest(trials)
    return next(trial for trial in trials if not beats(top, trial, errors))


def name_of(estimator: Any) -> str:
    return f"{describe(estimator)} k={estimator.n_components}"


@dataclass
class Search:
    """Tries variants of estimators, each once, and remembers them by name."""

    bench: Bench
    watch: Callable[[str], None]
    trials: dict[str, Trial] = field(default_factory=dict)

    def at(self, template: Any, **settings: Any) -> Trial:
        """The trial of `template` with these settings."""
        estimator = clone(template).set_params(**settings)
        estimator.set_params(
            tol=max(estimator.tol, _TOL),
            max_iter=min(estimator.max_iter, _MOST_ITERATIONS),
            verbose=False,
        )
        name = name_of(estimator)
        if name not in self.trials:
            self.watch(name)
            earlier = [trial for trial in self.trials.values() if trial.fits]
            earlier.sort(key=lambda trial: -trial.score)
            self.trials[name] = self.bench.run(
                estimator, lambda split: warm_start(estimator, [t.fits[split] for t in earlier])
            )
        return self.trials[name]
