"""The model that the data support: its family, rank and scale."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

from countfactor.models.factorization import Factorization
from countfactor.models.glmpca import GLMPCA
from countfactor.models.log1p_nmf import Log1pNMF
from countfactor.models.negative_binomial_nmf import NegativeBinomialNMF
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.selection.comparison import tabulated
from countfactor.selection.dataset import Dataset
from countfactor.selection.search import Search, name_of, simplest
from countfactor.selection.splits import split
from countfactor.selection.trials import BASELINE, Bench
from countfactor.spectrum.rank import estimate_rank


def auto(
    X: Any,
    *,
    n_components: int | str = "auto",
    weights: Any = None,
    size_factors: Any = None,
    batch: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    device: str = "cpu",
    verbose: bool | None = None,
) -> Factorization:
    """Choose a model on held-out counts, and fit it to all of X. The evidence is `comparison_`."""
    shared = {"random_state": random_state, "n_jobs": n_jobs, "device": device, "verbose": verbose}
    data = Dataset.of(X, weights=weights, size_factors=size_factors, batch=batch)
    data.require_counts("auto")
    families = (PoissonNMF, Log1pNMF, NegativeBinomialNMF, GLMPCA)
    return _chosen([family(n_components, **shared) for family in families], data)


def tuned(estimator: Any, X: Any, **arguments: Any) -> Factorization:
    """A fitted copy of an estimator, with its settings of "auto" chosen on held-out data."""
    return _chosen([estimator], Dataset.of(X, signed=estimator.takes_signed, **arguments))


def _chosen(templates: Sequence[Any], data: Dataset) -> Factorization:
    first = templates[0]
    splits = split(data.matrix, "entries", None, None, first.random_state, 1.5)
    bench = Bench(splits, data.per_row, first.takes_counts, n_jobs=first.n_jobs)
    search = Search(bench, min(data.matrix.shape), lambda name: None)
    free = first.n_components == "auto"
    rank = max(1, estimate_rank(data.matrix).rank) if free else first.n_components
    found = [search.at(template, n_components=rank) for template in templates]
    choice = simplest(found, 2)
    if free:
        choice = search.best_rank(choice)
    if choice.error is not None:
        raise choice.error
    template = next(t for t in templates if type(t) is type(choice.estimator))
    model = clone(template).set_params(n_components=choice.estimator.n_components)
    model.fit(data.matrix, **data.per_row)
    trials = search.trials | ({BASELINE: bench.baseline} if bench.baseline else {})
    best = name_of(choice.estimator)
    model.comparison_ = tabulated(bench, trials, best, [f"Chose {best}."])
    return model
