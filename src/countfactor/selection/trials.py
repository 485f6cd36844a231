"""Fitting estimators to the same training entries, and scoring them on the same held-out ones."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from countfactor.models.factorization import Factorization, NotCountsWarning
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.selection import scores
from countfactor.selection.scores import SAFEGUARD, LogProbability, Rule, Scores
from countfactor.selection.splits import Split

BASELINE = "rank-one baseline"
Init = tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True, eq=False)
class Trial:
    """An estimator's fit to each split and its scores, or else its `error`."""

    estimator: Any
    seconds: float
    fits: tuple[Factorization, ...] = ()
    scores: Scores | None = None
    error: Exception | None = None

    @property
    def score(self) -> float:
        return -np.inf if self.scores is None else self.scores.mean

    @property
    def n_components(self) -> int | None:
        return max((fit.n_components_ for fit in self.fits), default=None)

    def against(self, other: "Trial") -> tuple[float, float]:
        """The difference in score, and its paired standard error."""
        if self.scores is None or other.scores is None:
            return np.nan, np.nan
        return self.scores.against(other.scores)


@dataclass
class Bench:
    """Runs trials on fixed splits. Counts are scored by probability, and reals by squared error."""

    splits: Sequence[Split]
    per_row: dict[str, np.ndarray]
    counts: bool = True
    safeguard: float = SAFEGUARD
    # What each feature's scores are weighted by, besides the entries' own weights.
    column_weights: np.ndarray | None = None
    n_jobs: int | None = None
    baseline: Trial | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self._rules: list[Rule] = [scores.negative_squared_error] * len(self.splits)
        if not self.counts:
            return
        started, estimator = time.perf_counter(), PoissonNMF(1, n_jobs=self.n_jobs, verbose=False)
        per_row = {name: rows for name, rows in self.per_row.items() if name != "covariates"}
        fits = tuple(_fitted(estimator, split, None, per_row) for split in self.splits)
        self._rules = [
            LogProbability.around(fit, self.safeguard, split.exposure)
            for fit, split in zip(fits, self.splits, strict=True)
        ]
        held_out = self._scores(fits)
        self.baseline = Trial(estimator, time.perf_counter() - started, fits, held_out)

    def run(self, estimator: Any, start: Callable[[int], Init] = lambda split: None) -> Trial:
        """`start` gives the `init` for the split at a position."""
        started = time.perf_counter()
        try:
            if self.counts and not getattr(estimator, "takes_counts", True):
                raise ValueError(
                    f"{type(estimator).__name__} gives densities, which cannot be compared with "
                    "probabilities of counts. LogEBMF is the Gaussian model that scores counts."
                )
            fits = tuple(
                _fitted(estimator, split, start(position), self.per_row)
                for position, split in enumerate(self.splits)
            )
            held_out = self._scores(fits)
        except Exception as error:
            return Trial(estimator, time.perf_counter() - started, error=error)
        return Trial(estimator, time.perf_counter() - started, fits, held_out)

    def _scores(self, fits: Sequence[Factorization]) -> Scores:
        first, *others = (
            scores.score(fit, split.test, rule, self.column_weights)
            for fit, split, rule in zip(fits, self.splits, self._rules, strict=True)
        )
        total = sum(others, first)
        if not np.isfinite(total.sums).all():
            raise FloatingPointError("Its score of some held-out entries is not finite.")
        return total


def _fitted(estimator: Any, split: Split, init: Init, per_row: dict[str, Any]) -> Factorization:
    with warnings.catch_warnings():
        # The table says which fits converged, and the caller has checked the counts.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", NotCountsWarning)
        arguments = per_row if init is None else {**per_row, "init": init}
        copy = clone(estimator)
        # A checkpoint belongs to the fit of all the data.
        copy.checkpoint = None
        return copy.fit(split.train, **arguments)
