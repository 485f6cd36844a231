"""From estimators with settings of "auto" to one model, fitted to all of the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from countfactor.models.ebmf_start import checked_fixed
from countfactor.models.factorization import MOST_COMPONENTS, Factorization
from countfactor.selection.comparison import tabulated
from countfactor.selection.dataset import Dataset
from countfactor.selection.explanation import explained, replay_line
from countfactor.selection.progress import trial_counter
from countfactor.selection.sampling import Sample, sample
from countfactor.selection.search import Search, beats, first_within_noise, name_of
from countfactor.selection.splits import split
from countfactor.selection.trials import BASELINE, Bench, Trial
from countfactor.selection.walks import RankLimits, Walk, race
from countfactor.spectrum.rank import estimate_rank

_MOST_RANK, _MOST_SPECTRAL_RANK, _ENTRIES_PER_NONZERO = 100, 30, 2
# A more elaborate family must be ahead by this many standard errors.
_FAMILY_ERRORS = 2
# Where one mask of a small matrix cannot tell the leading families apart, fresh masks decide.
_MOST_REPLAYED_ENTRIES, _REPLAY_MASKS = 2_000_000, 8


def tuned(estimator: Any, X: Any, **arguments: Any) -> Factorization:
    """A fitted copy of an estimator, with its settings of "auto" chosen on held-out data."""
    check_settings(estimator)
    options = {"signed": estimator.takes_signed, "memory_limit": estimator.memory_limit}
    return chosen([estimator], Dataset.of(X, **options, **arguments))


def check_settings(template: Any) -> None:
    """Refuse a bad setting before the search, rather than once in every trial."""
    clone(template).set_params(**dict.fromkeys(template._open_settings(), 1))._check_settings()


def chosen(templates: Sequence[Any], data: Dataset) -> Factorization:
    """`templates` run from the simplest family on, and agree in their shared settings."""
    first = templates[0]
    rng = np.random.default_rng(first.random_state)
    fixed = _count_fixed(first, data)
    # Fixed factors have a value for every row or feature, so they rule out a sample.
    part = Sample(data) if fixed else sample(data, rng)
    matrix, whole = part.data.matrix, part.data.matrix.shape == data.matrix.shape
    splits = split(matrix, "entries", None, None, rng, _ENTRIES_PER_NONZERO)
    limits = RankLimits(
        max(1, fixed),
        max(fixed, min(_MOST_RANK, *matrix.shape)),
        resolution=0.05 if whole else 0.25,
    )
    with trial_counter(first.verbose) as watch:
        bench = Bench(
            splits,
            part.data.per_row,
            counts=first.takes_counts,
            column_weights=part.column_weights,
            n_jobs=first.n_jobs,
        )
        spectral = _spectral_rank(first, part.data, rng)
        search = Search(bench, watch)
        walks = _walked(search, templates, spectral or 1, limits)
    winner = _winner({walk.choice: walk for walk in walks})
    if winner.choice.error is not None:
        raise walks[0].choice.error or winner.choice.error

    finalists = [walk for walk in walks if walk.choice.score >= winner.choice.score]
    replay = []
    if len(finalists) > 1 and matrix.shape[0] * matrix.shape[1] <= _MOST_REPLAYED_ENTRIES:
        fresh = split(matrix, "entries", None, _REPLAY_MASKS, rng, _ENTRIES_PER_NONZERO)
        again = replace(bench, splits=fresh)
        replays = {again.run(walk.choice.estimator): walk for walk in finalists}
        winner = _winner(replays)
        replay = [replay_line(winner, replays, _REPLAY_MASKS)]
    lines = explained(winner, walks, spectral) + replay
    if not whole:
        lines.append("The choice was made on a sample of {:,} × {:,}.".format(*matrix.shape))
    trials = search.trials | ({} if bench.baseline is None else {BASELINE: bench.baseline})
    comparison = tabulated(bench, trials, name_of(winner.choice.estimator), lines)
    model = clone(winner.template).set_params(**winner.settings())
    model.fit(data.matrix, **data.per_row).comparison_ = comparison
    return model


def _count_fixed(template: Any, data: Dataset) -> int:
    tables = (getattr(template, f"fixed_{side}", None) for side in ("embedding", "components"))
    return len(checked_fixed(next(tables), next(tables), data.matrix, MOST_COMPONENTS))


def _spectral_rank(template: Any, data: Dataset, rng: np.random.Generator) -> int | None:
    if "n_components" not in template._open_settings():
        return None
    options = {"max_rank": _MOST_SPECTRAL_RANK, "random_state": rng, "n_jobs": template.n_jobs}
    return estimate_rank(data.matrix, **options).rank


def _walked(search: Search, templates: Sequence[Any], rank: int, limits: RankLimits) -> list[Walk]:
    """The first family, which is the cheapest, finds the rank that the others start from."""
    walks = [Walk(search, templates[0], rank, limits)]
    race(walks)
    found = walks[0].choice.estimator.n_components
    # Overdispersion hides weak factors from a Poisson fit, but not from the spectrum.
    start = rank if found < rank <= found + 5 else found
    for template in templates[1:]:
        if _is_worth_trying(template, walks):
            walks.append(Walk(search, template, start, limits))
    race(walks)
    return walks


def _is_worth_trying(template: Any, walks: list[Walk]) -> bool:
    """A log link with a dispersion is tried only where a dispersion has helped a linear one."""
    overdispersed = [walk.choice for walk in walks if _has_dispersion(walk.template)]
    if not (overdispersed and _has_dispersion(template)):
        return True
    return beats(overdispersed[0], walks[0].choice, _FAMILY_ERRORS)


def _winner(choices: dict[Trial, Walk]) -> Walk:
    """The first family within noise of the best, unless another is both smaller and higher."""
    undominated = [
        trial
        for trial in choices
        if not any(other.score > trial.score and _size(other) < _size(trial) for other in choices)
    ]
    return choices[first_within_noise(undominated, _FAMILY_ERRORS)]


def _size(trial: Trial) -> float:
    """The number of parameters for each feature."""
    if trial.n_components is None:
        return np.inf
    fit = trial.fits[0]
    extras = hasattr(fit, "intercept_"), hasattr(fit, "pseudocount_"), _has_dispersion(fit)
    return trial.n_components + sum(extras)


def _has_dispersion(estimator: Any) -> bool:
    return hasattr(estimator, "dispersion") and getattr(estimator, "family", None) != "poisson"
