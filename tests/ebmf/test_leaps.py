"""The Newton steps that take over where updates of one factor at a time crawl."""

import numpy as np
import pytest

import countfactor as cf
from countfactor.solvers.ebmf import backfit, leaps


def quadratics(own_grams):
    """Five factors that are much alike, in 200 lines."""
    rng = np.random.default_rng(0)
    other = 1 + 0.1 * rng.standard_normal((200 if own_grams else 1, 30, 5))
    gram = np.einsum("ijk,ijl->kli", other, other)
    means, bends = rng.random((5, 200)), rng.exponential(0.1, (5, 200))
    slopes = rng.standard_normal((5, 200))
    pulls = np.einsum("kli,li->ki", np.broadcast_to(gram, (5, 5, 200)), means) + slopes
    return means, gram, pulls, bends, slopes


@pytest.mark.parametrize("own_grams", [False, True])
def test_a_step_without_bounds_solves_the_linear_equations(own_grams):
    means, gram, pulls, bends, slopes = quadratics(own_grams)
    curvatures = gram.T + bends.T[:, None] * np.eye(5)
    wanted = means + np.linalg.solve(curvatures, slopes.T[..., None])[..., 0].T
    found = leaps._stepped(means, gram, pulls, bends, np.tile([-np.inf, np.inf], (5, 1)))
    np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_a_bounded_step_stays_inside_and_gains_in_every_line():
    means, gram, pulls, bends, slopes = quadratics(True)
    bends[2, :50] = np.inf
    step = leaps._stepped(means, gram, pulls, bends, np.tile([0, np.inf], (5, 1))) - means
    assert not step[2, :50].any()
    assert (step / means).min() == pytest.approx(-0.8)
    bends[2, :50] = 0
    curved = np.einsum("kli,li->ki", gram, step) + bends * step
    assert ((step * (slopes - curved / 2)).sum(axis=0) > 0).all()


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_deep_counts_converge_sooner_and_higher_than_without_them(extras, monkeypatch):
    X = cf.simulate.poisson(150, 200, 4, depth=20_000).X
    observed = np.random.default_rng(0).random(X.shape) < 0.9
    options = {"weights": observed, "batch": np.arange(150) % 2} if extras else {}
    model = cf.LogEBMF(4).fit(X, **options)
    assert model.converged_
    monkeypatch.setattr(backfit.leaps, "affordable", lambda *_: False)
    plain = cf.LogEBMF(4, max_iter=model.n_iter_).fit(X, **options)
    assert not plain.converged_
    assert model.elbo_ > plain.elbo_
