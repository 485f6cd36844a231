"""From the solver's posterior to the attributes of a fitted `EBMF`, and back for new rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from countfactor.data.spread import fetched
from countfactor.models.observations import Observations
from countfactor.priors import Normal
from countfactor.solvers.ebmf import baselines
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.observed import COLUMNS, Observed
from countfactor.solvers.ebmf.projection import Projection, least_row_noise, settled
from countfactor.solvers.ebmf.state import Fit, Half, Halves, Vector


def batch_count(labels: Any) -> int:
    return 0 if labels is None else len(labels)


def attributes(backfit: Backfit, best: Fit, batches: int, *, reorder: bool) -> dict[str, Any]:
    """The first `batches` factors of the fit are the baselines."""
    fit = Fit(tuple(half.moved(fetched) for half in best.halves), best.objective)
    fit = settled(backfit, _by_size(backfit.data, fit) if reorder else fit)
    rows, columns = (half.take(range(batches, fit.rank)) for half in fit.halves)
    levels = fit.halves[COLUMNS].take(range(batches))
    sizes, noise = _sizes(backfit.data, fit), rows.noise.sum() * columns.noise.sum()
    return {
        "objective": fit.objective,
        "elbo_": fit.objective,
        **{f"embedding{name}_": t.T.copy() for name, t in _tables(rows).items()},
        **{f"components{name}_": t for name, t in _tables(columns).items()},
        "embedding_priors_": tuple(map(_prior_of, rows.vectors)),
        "components_priors_": tuple(map(_prior_of, columns.vectors)),
        "sample_variance_": rows.noise,
        "feature_variance_": columns.noise,
        "least_sample_variance_": least_row_noise(backfit, fit),
        "explained_variance_ratio_": sizes[batches:] / (sizes.sum() + noise),
        "batch_baselines_": levels.means if batches else None,
        "batch_baselines_sd_": _tables(levels)["_sd"] if batches else None,
    }


def projected(model: Any, observed: Observed, data: Observations, features: np.ndarray) -> Halves:
    """Rows of no fitted batch begin from the mean baseline, and new batches then move it."""
    n, batches, codes = observed.shape[0], batch_count(model.batch_labels_), data.passes.batches
    vectors = [Vector.guess(np.zeros(n), prior) for prior in model.embedding_priors_]
    tables = [*zip(model.components_, model.components_sd_, strict=True)]
    if model.batch_codes_ is not None:
        tables += zip(model.batch_baselines_, model.batch_baselines_sd_, strict=True)
        shares = np.bincount(model.batch_codes_, minlength=batches) / len(model.batch_codes_)
        labelled = np.full(n, batches) if codes is None else codes
        for batch, share in enumerate(shares):
            vectors += [baselines.given(np.where(labelled < batches, labelled == batch, share))]
    frozen = (Vector(mean[features], sd[features] ** 2, None, 0.0) for mean, sd in tables)
    columns = Half(tuple(frozen), model.feature_variance_[features])
    new = range(batches, batch_count(data.batch_labels))
    marks = [] if codes is None else baselines.marked(codes, new)
    least, usual = model.least_sample_variance_, float(np.median(model.sample_variance_))

    def solved(halves: Halves) -> Half:
        rows, columns = halves
        return Projection(observed, columns, rows.vectors, least, usual).solved()

    rows = Half(tuple(vectors), np.ones(n))
    return baselines.with_new_batches(observed, (rows, columns), marks, solved)


def _by_size(data: Observed, fit: Fit) -> Fit:
    """Largest first, while the factors that were given keep their places."""
    sizes, free = _sizes(data, fit), [k for k in range(fit.rank) if not fit.is_pinned(k)]
    ranked = iter(sorted(free, key=lambda k: -sizes[k]))
    order = [k if fit.is_pinned(k) else next(ranked) for k in range(fit.rank)]
    return replace(fit.take(order), objective=fit.objective)


def _sizes(data: Observed, fit: Fit) -> np.ndarray:
    """Each factor's expected sum of squares."""
    pairs = map(fit.factor, range(fit.rank))
    return np.array([(data.row_gain @ a.second_moment) * b.second_moment.sum() for a, b in pairs])


def _tables(half: Half) -> dict[str, np.ndarray]:
    return {
        "": half.means,
        "_sd": np.sqrt(half.table([vector.variance for vector in half.vectors])),
        "_lfsr": half.table([vector.lfsr() for vector in half.vectors]),
    }


def _prior_of(vector: Vector) -> Any:
    """Values that were all given stand for a normal prior with their moments."""
    if vector.is_given:
        return Normal(mode=float(vector.mean.mean()), scale=float(vector.mean.std()))
    return vector.prior
