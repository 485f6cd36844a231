import numpy as np
import pytest
from dense_models import counts

import countfactor as cf

X = counts()


def test_rank_one_is_the_closed_form():
    wanted = np.outer(X.sum(axis=1), X.sum(axis=0)) / X.sum()
    np.testing.assert_allclose(cf.PoissonNMF(1).fit(X).expected(), wanted, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (2, 0), (0, 3), (1, 1)])
@pytest.mark.parametrize("model_class", [cf.PoissonNMF, cf.GaussianNMF])
def test_the_fit_meets_the_optimality_conditions(model_class, l1, l2):
    model = model_class(3, l1=l1, l2=l2, tol=1e-12).fit(X)
    rows, columns, mean = model.embedding_, model.components_.T, model.expected()
    slope = 1 - X / mean if model_class is cf.PoissonNMF else mean - X
    for own, gradient in (rows, slope @ columns), (columns, slope.T @ rows):
        gradient = gradient + l1 + l2 * own
        assert gradient.min() > -1e-2
        assert np.abs(gradient * own).max() < 1e-2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_is_the_classical_multiplicative_update():
    rng = np.random.default_rng(0)
    W, H = rng.uniform(0.5, 2, (60, 3)), rng.uniform(0.5, 2, (3, 80))
    model = cf.PoissonNMF(3, solver="em", max_iter=10).fit(X, init=(W, H))
    for _ in range(10):
        W = W * ((X / (W @ H)) @ H.T) / H.sum(axis=1)
        H = H * (W.T @ (X / (W @ H))) / W.sum(axis=0)[:, None]
    np.testing.assert_allclose(model.expected(), W @ H, rtol=1e-7)


def test_topics_are_the_multinomial_form_in_order_of_size():
    model = cf.PoissonNMF(3).fit(X)
    proportions, probabilities = model.topics()
    np.testing.assert_allclose(np.r_[proportions.sum(axis=1), probabilities.sum(axis=1)], 1)
    totals = X.sum(axis=1)
    np.testing.assert_allclose(
        totals[:, None] * proportions @ probabilities, model.expected(), 1e-6
    )
    assert (np.diff(totals @ proportions) < 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_default_start_finds_planted_programs(seed):
    truth = cf.simulate.poisson(300, 400, 8, depth=600, random_state=seed)
    model = cf.PoissonNMF(8, random_state=seed).fit(truth.X)
    assert truth.recovery(model.embedding_)[1].min() > 0.95


def test_restarts_are_never_worse():
    single, several = (cf.PoissonNMF(8, n_init=n).fit(X).log_likelihood_ for n in (1, 4))
    assert several >= single


def test_a_start_with_exact_zeros_recovers():
    best = cf.PoissonNMF(3).fit(X)
    rows, columns = best.embedding_.copy(), best.components_.copy()
    rows[:5], columns[:, :5] = 0, 0
    model = cf.PoissonNMF(3).fit(X, init=(rows, columns))
    assert model.log_likelihood_ == pytest.approx(best.log_likelihood_, rel=1e-5)


@pytest.mark.filterwarnings("ignore::countfactor.NotCountsWarning")
@pytest.mark.parametrize("model_class", [cf.PoissonNMF, cf.GaussianNMF])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_data_does_not_matter(model_class, unit):
    wanted, found = (model_class(3).fit(X * scale).expected() / scale for scale in (1, unit))
    np.testing.assert_allclose(found, wanted, atol=5e-3 * wanted.max())
