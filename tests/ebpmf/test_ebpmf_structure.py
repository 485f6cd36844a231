"""What EBPMF finds: the number of factors, the nulls and the background."""

import numpy as np
import pytest

import countfactor as cf


def planted(kind, k, rng, n=120, p=150):
    match kind:
        case "cells":
            return cf.simulate.poisson(n, 2 * p, k, depth=2000, random_state=rng).X
        case "gamma":
            rows, columns = rng.gamma(0.5, 1, (n, k)), rng.gamma(0.5, 6, (k, p))
        case "topics":
            rows, columns = 500 * rng.dirichlet([0.3] * k, n), rng.dirichlet([0.1] * p, k)
        case "spikes":
            rows, columns = (rng.gamma(3, 1, s) * (rng.random(s) < 0.4) for s in ((n, k), (k, p)))
    return rng.poisson(rows @ columns)


@pytest.mark.parametrize("k", [1, 3, 6])
@pytest.mark.parametrize("kind", ["cells", "gamma", "topics", "spikes"])
def test_twice_the_planted_rank_is_pruned_to_it(kind, k):
    model = cf.EBPMF(2 * k, tol=1e-5).fit(planted(kind, k, np.random.default_rng(k)))
    assert model.n_components_ == k
    assert model.embedding_.shape[1] == len(model.components_priors_) == k
    assert model.history_.objective.is_monotonic_increasing


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["em", "newton", None])
def test_the_rank_one_study_has_one_factor_from_any_start(reference, solver):
    X, init = reference("rank_one_study")["X"], None
    if solver:
        start = cf.PoissonNMF(2, solver=solver, max_iter=200).fit(X)
        init = start.embedding_, start.components_
    model = cf.EBPMF(2).fit(X, init=init)
    assert model.n_components_ == 1
    assert model.elbo_ >= -22_245
    assert model.elbo_ >= cf.EBPMF(2, prune=False).fit(X, init=init).elbo_ - 0.05


def test_a_dense_start_ends_with_the_true_zeros_null():
    rng = np.random.default_rng(0)
    rows, columns = (rng.gamma(4, 0.5, s) * (rng.random(s) < 0.5) for s in ((150, 3), (3, 200)))
    X = rng.poisson(rows @ columns)
    model = cf.EBPMF(3).fit(X, init=(rows + 0.3, columns + 0.3))
    for truth, logs in (rows, model.embedding_mean_log_), (columns, model.components_mean_log_):
        assert np.mean(np.isinf(logs) == (truth == 0)) > 0.99
    assert model.embedding_[rows == 0].mean() < 0.01
    assert [prior.weight for prior in model.components_priors_] == pytest.approx([0.5] * 3, abs=0.1)
    assert model.elbo_ > cf.EBPMF(3, prior="gamma").fit(X).elbo_ + 100


def test_the_background_takes_what_all_factors_share():
    rng = np.random.default_rng(0)
    sizes, levels = rng.lognormal(0, 0.5, 150), rng.lognormal(0, 1.5, 200)
    rows, folds = rng.dirichlet([0.2] * 3, 150), rng.gamma(3, 1 / 3, (3, 200))
    X = rng.poisson(3 * np.outer(sizes, levels) * (rows @ folds))
    model = cf.EBPMF(6, background=True).fit(X)
    assert model.n_components_ == 3
    assert model.elbo_ > cf.EBPMF(3).fit(X).elbo_
    shared_level = levels * folds.mean(axis=0)
    assert np.corrcoef(np.log(model.feature_background_), np.log(shared_level))[0, 1] > 0.95
    embedding, departures = model.departures()
    assert np.corrcoef(departures, folds / folds.mean(axis=0))[:3, 3:].max(axis=1).min() > 0.85
    assert np.median(embedding.sum(axis=1)) == pytest.approx(1, abs=0.1)
    backgrounds = np.outer(model.size_factors_, model.feature_background_)
    np.testing.assert_allclose(model.expected(), backgrounds * (embedding @ departures))


def test_the_reference_elbo_on_pbmc_is_passed_at_once(shared):
    start = np.load(shared / "reference" / "start_pbmc_k6.npz")
    init, X = (start["embedding"], start["components"]), cf.read(shared / "data" / "pbmc.h5ad")
    with pytest.warns(match="max_iter=1"):
        assert cf.EBPMF(6, max_iter=1).fit(X, init=init).elbo_ > -9_323_064
