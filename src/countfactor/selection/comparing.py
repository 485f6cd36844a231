"""Models of the user's choosing, scored on the same held-out counts."""

from collections.abc import Mapping
from typing import Any

from countfactor.checks import require_number
from countfactor.selection.comparison import Comparison, margin, tabulated
from countfactor.selection.dataset import Dataset
from countfactor.selection.scores import SAFEGUARD
from countfactor.selection.splits import split
from countfactor.selection.trials import BASELINE, Bench, Trial

_ENTRIES_PER_NONZERO = 4


def compare(
    X: Any,
    models: Mapping[str, Any],
    *,
    holdout: float | None = None,
    scheme: str = "entries",
    n_masks: int | None = None,
    safeguard: float = SAFEGUARD,
    weights: Any = None,
    size_factors: Any = None,
    batch: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
) -> Comparison:
    """Fit copies of the models to part of the counts, and score the rest: mean log P(x).

    A rank-one Poisson fit is always in the table. A model that fails is reported in its row.

    Args:
        X: Samples × features, raw counts. NaN is a missing entry.
        models: Estimators by name. They are left unfitted.
        holdout: The share held out: by default 0.1 of the entries, or 0.5 of each count. In a
            large sparse matrix, the entries scored are at most 4 times its nonzeros.
        scheme: "entries" hides whole entries. "thinning" splits every count binomially, which
            is fair only to Poisson counts: under overdispersion it rewards too many factors.
        n_masks: How many splits to fit and score. By default 1, or up to 5 for a small matrix.
        safeguard: Every model's means are raised by this share of the rank-one means, and by
            no more than this many counts, so that no held-out count is impossible. A wide
            distribution is mixed in at 1/10,000 of this share, which bounds the cost of a miss.
        weights, size_factors, batch: As for `fit`. The weights also weigh the scores.
        n_jobs: Threads for the baseline. The models keep their own settings.
        memory_limit: As for the estimators.
    """
    _check_models(models)
    if require_number("safeguard", safeguard, positive=True) > 1:
        raise ValueError(f"safeguard must be at most 1, not {safeguard!r}.")
    data = Dataset.of(
        X, weights=weights, size_factors=size_factors, batch=batch, memory_limit=memory_limit
    )
    data.require_counts("compare")
    splits = split(data.matrix, scheme, holdout, n_masks, random_state, _ENTRIES_PER_NONZERO)
    bench = Bench(splits, data.per_row, safeguard=safeguard, n_jobs=n_jobs)
    trials = {name: bench.run(model) for name, model in models.items()}
    if bench.baseline is not None:
        trials[BASELINE] = bench.baseline
    ranked = sorted(trials, key=lambda name: -trials[name].score)
    return tabulated(bench, trials, ranked[0], [_verdict(trials, *ranked[:2])])


def _check_models(models: Any) -> None:
    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            "models must be a dict of estimators by name, such as "
            f"{{'poisson': PoissonNMF(5), 'log1p': Log1pNMF(5)}}, not {models!r}."
        )
    if BASELINE in models:
        raise ValueError(f"The name {BASELINE!r} is taken by the row that is always in the table.")


def _verdict(trials: dict[str, Trial], best: str, second: str) -> str:
    if trials[second].error is not None:
        return "Every model failed, so only the baseline has a score."
    delta, error = trials[best].against(trials[second])
    doubt = ", which is within noise" if delta <= 2 * error else ""
    return f"{best} scores highest, {margin(trials[best], trials[second])} above {second}{doubt}."
