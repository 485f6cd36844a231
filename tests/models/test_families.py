"""What is particular to the log1p, negative binomial, GLM-PCA and Gaussian models."""

import numpy as np
import pytest
from dense_models import counts, dense, log_likelihood
from sklearn.decomposition import NMF

import countfactor as cf

X = counts()


@pytest.mark.parametrize("c", [1e-3, 0.1, 1.0, 30.0, 1e3])
def test_log1p_beats_the_truth_at_any_c(c):
    truth = cf.simulate.log1p(120, 150, 3, depth=500, c=c)
    model = cf.Log1pNMF(3, c=c, use_size_factors=False)
    at_truth = model.fit(truth.X, init=(truth.embedding, truth.components)).log_likelihood_
    assert model.fit(truth.X).log_likelihood_ > at_truth * 1.001
    assert model.log_likelihood_ == pytest.approx(log_likelihood(model, truth.X), rel=1e-10)
    eta = model.embedding_ @ model.components_
    np.testing.assert_allclose(model.expected(), c * np.expm1(eta / max(1, c)))


def test_log1p_at_large_c_is_poisson_nmf():
    wanted = cf.PoissonNMF(3).fit(X).log_likelihood_
    assert cf.Log1pNMF(3, c=1e6).fit(X).log_likelihood_ == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("approximation", ["chebyshev", "taylor"])
def test_the_approximation_is_close_on_sparse_counts(approximation):
    sparse_counts = cf.simulate.log1p(200, 300, 3, depth=60).X
    exact = cf.Log1pNMF(3).fit(sparse_counts).log_likelihood_
    model = cf.Log1pNMF(3, likelihood="approximate", approximation=approximation).fit(sparse_counts)
    assert exact * 1.003 < model.log_likelihood_ < exact


def test_default_size_factors_are_totals_over_their_mean():
    totals = X.sum(axis=1)
    np.testing.assert_allclose(cf.Log1pNMF(2).fit(X).size_factors_, totals / totals.mean())


@pytest.mark.parametrize("kind", ["shared", "feature", "sample", "both"])
def test_dispersion_is_recovered(kind):
    rng, means = np.random.default_rng(0), cf.simulate.poisson(300, 250, 2, depth=5000).expected()
    by_row = rng.lognormal(0, 0.7, (300, 1)) if kind in ("sample", "both") else np.ones((300, 1))
    by_column = 0.4 * rng.lognormal(0, 0.7 * (kind in ("feature", "both")), 250)
    phi = by_row * by_column
    model = cf.NegativeBinomialNMF(2, dispersion=kind)
    found = model.fit(rng.poisson(rng.gamma(1 / phi, means * phi))).dispersion_
    found = np.outer(*found) if kind == "both" else found[:, None] if kind == "sample" else found
    # The errors of two independent estimates add in quadrature.
    assert np.abs(np.log(found / phi)).mean() < 0.15 * np.sqrt(1 + (kind == "both"))


@pytest.mark.parametrize("kind", ["shared", "feature", "sample", "both"])
def test_dispersion_vanishes_on_poisson_counts(kind):
    poisson = cf.simulate.poisson(200, 150, 3, depth=800).X
    model = cf.NegativeBinomialNMF(3, dispersion=kind).fit(poisson)
    assert np.max(np.outer(*model.dispersion_) if kind == "both" else model.dispersion_) < 1e-4
    assert model.converged_
    wanted = cf.PoissonNMF(3).fit(poisson).log_likelihood_
    assert model.log_likelihood_ == pytest.approx(wanted, abs=0.5)


def test_rare_features_take_the_common_dispersion():
    rare = np.zeros((60, 3))
    rare[5, 1], rare[[7, 9], 2] = 1, 1
    dispersion = cf.NegativeBinomialNMF(3).fit(np.c_[X, rare]).dispersion_
    np.testing.assert_allclose(dispersion[-3:], np.median(dispersion), rtol=0.5)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_glmpca_recovers_a_subspace_in_orthogonal_ordered_factors(family):
    truth = cf.simulate.glmpca(200, 300, 3, depth=1500)
    model = cf.GLMPCA(3, family=family).fit(truth.X)
    embedding, values = model.embedding_, model.singular_values_
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(embedding.T @ embedding, np.diag(values**2), atol=1e-6)
    assert (np.diff(values) < 0).all()
    residuals = np.linalg.lstsq(np.c_[embedding, np.ones(200)], truth.embedding)[1]
    assert (residuals / 200).max() < 0.05
    eta = model.intercept_ + embedding @ model.components_
    np.testing.assert_allclose(model.expected(), model.size_factors_[:, None] * np.exp(eta))


def test_glmpca_without_a_penalty_is_a_stationary_point():
    deep = dense(cf.simulate.glmpca(60, 50, 2, depth=5000).X)
    model = cf.GLMPCA(2, penalty=0, tol=1e-12).fit(deep)
    residual = deep - model.expected()
    gradients = residual.sum(axis=0), residual @ model.components_.T, model.embedding_.T @ residual
    assert max(np.abs(gradient).max() for gradient in gradients) < 0.01


@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_glmpca_covariates_take_their_effect_out_of_the_factors(unit):
    rng, truth = np.random.default_rng(0), cf.simulate.glmpca(300, 100, 2, depth=5000)
    age, effects = rng.normal(5, 1, 300), rng.normal(0, 0.5, 100)
    drawn = rng.poisson(truth.expected() * np.exp(np.outer(age - 5, effects)))
    model = cf.GLMPCA(3).fit(drawn, covariates=age * unit)
    assert np.corrcoef(model.coefficients_[0], effects)[0, 1] > 0.98
    assert np.abs(np.corrcoef(age, model.embedding_.T)[0, 1:]).max() < 0.2
    assert model.log_likelihood_ == pytest.approx(log_likelihood(model, drawn), rel=1e-9)
    embedding = model.transform(drawn, covariates=age * unit)
    np.testing.assert_allclose(embedding, model.embedding_, atol=0.01 * embedding.max())
    with pytest.raises(ValueError, match="fitted with 1 covariates"):
        model.transform(drawn)


def test_glmpca_does_not_diverge_on_features_seen_once():
    model = cf.GLMPCA(4).fit(np.c_[X, np.eye(60)])
    assert model.converged_
    assert np.abs(model.embedding_ @ model.components_).max() < 10


def test_gaussian_nmf_reaches_scikit_learns_squared_error():
    peer = NMF(4, tol=1e-9, max_iter=5000, random_state=0).fit(X)
    model = cf.GaussianNMF(4).fit(X)
    error = np.square(X - model.expected())
    assert error.sum() <= peer.reconstruction_err_**2 * (1 + 1e-5)
    assert model.noise_variance_ == pytest.approx(error.mean())
