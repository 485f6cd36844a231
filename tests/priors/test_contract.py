"""What the factorizations rely on, for every prior."""

import dataclasses
import pickle
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import optimize

import countfactor as cf
from countfactor import priors

PARAMETRIC = [
    priors.Normal(),
    priors.PointNormal(),
    priors.PointLaplace(),
    priors.PointExponential(),
    priors.GeneralizedBinary(),
    priors.Gamma(),
    priors.PointGamma(),
]
ALL = [
    *PARAMETRIC,
    priors.NormalScaleMixture(),
    priors.Unimodal(),
    priors.UnimodalSymmetric(),
    priors.UnimodalNonnegative(),
    priors.NPMLE(),
    priors.PointMass(),
    priors.GammaMixture(),
]
every_prior = pytest.mark.parametrize("family", ALL, ids=lambda prior: prior.name)
every_parametric = pytest.mark.parametrize("family", PARAMETRIC, ids=lambda prior: prior.name)


def draw(family, rng, n=200, size=3.0, weight=0.4):
    theta = rng.gamma(2, size, n) * (rng.random(n) < weight)
    s = rng.uniform(0.5, 2, n)
    if isinstance(family, priors.PoissonMeansPrior):
        return rng.poisson(s * theta) * 0.7, s
    return rng.normal(theta, s), s


def draw_any(family, rng):
    n, weight = rng.choice([1, 7, 200]), rng.choice([0, 0.02, 0.4, 1])
    return draw(family, rng, n, 10 ** rng.uniform(-1, 4), weight)


@every_prior
@pytest.mark.parametrize("quick", [False, True])
def test_a_warm_start_never_loses_likelihood(family, quick):
    rng = np.random.default_rng(0)
    prior = family.solve(*draw(family, rng)).prior
    for _ in range(25):
        x, s = draw_any(family, rng)
        before, fit = prior.posterior(x, s).log_likelihood, prior.solve(x, s, quick=quick)
        assert fit.log_likelihood >= before - 1e-8 - 1e-12 * abs(before)
        assert np.isfinite([fit.log_likelihood, fit.kl, *fit.mean, *fit.sd]).all()
        if hasattr(prior, "grid"):
            assert np.isin(prior.grid, fit.prior.grid).all()
        prior = fit.prior


@every_parametric
def test_quick_steps_converge_from_any_earlier_fit(family):
    rng = np.random.default_rng(1)
    x, s = draw(family, rng)
    best = family.solve(x, s).log_likelihood
    for _ in range(15):
        fit = family.solve(*draw_any(family, rng))
        for _ in range(25):
            fit = fit.prior.solve(x, s, quick=True)
        assert fit.log_likelihood == pytest.approx(best, abs=1e-6)


@every_parametric
def test_a_general_optimiser_finds_nothing_better(family):
    rng = np.random.default_rng(2)
    names = [name for name in family.parameters if name != "mode"]
    bounds = [(-12, 0) if name == "weight" else (-8, 14) for name in names]
    for _ in range(4):
        x, s = draw_any(family, rng)

        def loss(logs, x=x, s=s):
            prior = type(family)(**dict(zip(names, np.exp(logs), strict=True)))
            return min(-prior.posterior(x, s).log_likelihood, 1e300)

        found = optimize.direct(loss, bounds, maxfun=300)
        assert family.solve(x, s).log_likelihood >= -found.fun - 1e-6


@pytest.mark.parametrize("family", [p for p in ALL if hasattr(p, "grid")], ids=lambda p: p.name)
def test_mixture_weights_meet_the_conditions_for_a_maximum(family):
    rng = np.random.default_rng(8)
    for _ in range(12):
        x, s = draw_any(family, rng)
        prior = family.solve(x, s).prior
        total = prior.condition(x, s).log_marginal
        for point in prior.grid:
            alone = prior._component(point, x, s).log_marginal
            assert np.exp(alone - total).mean() < 1 + 1e-4


@every_parametric
def test_derivatives_match_finite_differences(family):
    x, s = draw(family, np.random.default_rng(3))
    for size in (0.05, 2.0, 40.0):
        at = np.log([0.3, size, 1.7][: 1 + len(family.slab_parameters)])
        point = family._evaluate(x, s, at)
        for axis, step in enumerate(1e-5 * np.eye(at.size)):
            up, down = family._evaluate(x, s, at + step), family._evaluate(x, s, at - step)
            slope, bend = (up.value - down.value) / 2e-5, (up.gradient - down.gradient) / 2e-5
            assert point.gradient[axis] == pytest.approx(slope, rel=1e-5, abs=1e-5)
            np.testing.assert_allclose(point.hessian[axis], bend, rtol=1e-5, atol=1e-5)


@every_prior
def test_a_frozen_prior_treats_each_observation_alone(family):
    rng = np.random.default_rng(4)
    prior = family.solve(*draw(family, rng)).prior
    x, s = draw(family, rng, n=21)
    together = prior.frozen().solve(x, s)
    assert together.prior == prior.frozen()
    alone = [prior.posterior(x[i : i + 1], s[i]) for i in range(21)]
    np.testing.assert_allclose(together.mean, [fit.mean[0] for fit in alone], rtol=1e-13)
    assert together.log_likelihood == pytest.approx(sum(fit.log_likelihood for fit in alone))
    assert together.kl == pytest.approx(sum(fit.kl for fit in alone), abs=1e-9)


@every_prior
def test_a_prior_is_a_value_that_hdf5_can_hold(family, tmp_path):
    fitted = family.solve(*draw(family, np.random.default_rng(5))).prior
    for prior in (family, fitted, fitted.frozen()):
        with h5py.File(tmp_path / "prior.h5", "w") as file:
            file.attrs.update(prior.to_state())
        with h5py.File(tmp_path / "prior.h5") as file:
            restored = priors.from_state(file.attrs)
        assert restored == prior == pickle.loads(pickle.dumps(prior))
        assert hash(restored) == hash(prior)
    assert fitted != family
    with pytest.raises(dataclasses.FrozenInstanceError):
        fitted.fixed = ()


@pytest.mark.parametrize(
    "prior",
    [
        priors.PointNormal(weight=0.123, fixed="weight"),
        priors.PointNormal(weight=0, fixed="weight"),
        priors.PointLaplace(scale=0.123, fixed="scale"),
        priors.PointGamma(shape=1, fixed="shape"),
        priors.Gamma(mean=5, fixed="mean"),
        priors.NPMLE(grid=[0, 4], weights=[0.5, 0.5], fixed="grid"),
        priors.Unimodal(grid=[0, 4], weights=[0.5, 0.5], fixed="weights"),
    ],
)
def test_fixed_parameters_stay(prior):
    x, s = draw(prior, np.random.default_rng(6))
    fitted = prior.solve(x, s).prior.solve(x, s, quick=True).prior
    assert fitted.fitted
    np.testing.assert_array_equal(getattr(fitted, *prior.fixed), getattr(prior, *prior.fixed))


def test_support_is_declared():
    nonnegative = {p.name for p in ALL if isinstance(p, priors.NormalMeansPrior) and p.nonnegative}
    assert nonnegative == {"point_exponential", "generalized_binary", "unimodal_nonnegative"}
    assert priors.PointExponential(mode=-1).support == (-1, np.inf)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: priors.PointNormal(weight=2), "weight must be between 0 and 1"),
        (lambda: priors.Normal(scale=-1), "scale must be"),
        (lambda: priors.Normal(scale=np.nan), "scale must be finite"),
        (lambda: priors.Normal(mode="estimate"), "mode must be"),
        (lambda: priors.Normal(fixed="scale"), "cannot fix 'scale'"),
        (lambda: priors.Gamma(shape=0), "shape must be positive"),
        (lambda: priors.NPMLE(weights=[1]), "each point of a given grid"),
        (lambda: priors.NPMLE(grid=[0, 1], weights=[1, 1]), "sum to 1"),
        (lambda: priors.UnimodalNonnegative(grid=[-1]), "non-negative"),
        (lambda: priors.GammaMixture(grid=[1, 2]), "pairs"),
        (lambda: priors.Normal().posterior(np.ones(2), 1), "until it is fitted"),
        (lambda: priors.from_state({"family": "x", "fixed": ""}), "register"),
        (lambda: priors.register(type("Mine", (priors.Normal,), {})), "already belongs"),
    ],
)
def test_bad_priors(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_manuals_own_prior_works_and_cannot_lose_likelihood():
    page = (Path(__file__).parents[2] / "docs" / "priors.md").read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    x, s = draw(priors.Normal(), np.random.default_rng(7))
    mine, best = cf.ebnm(x, s, "moment_normal"), cf.ebnm(x, s, "normal")
    same = cf.ebnm(x, s, priors.Normal(scale=mine.prior.spread**0.5).frozen())
    np.testing.assert_allclose([mine.mean, mine.lfsr], [same.mean, same.lfsr], atol=1e-12)
    assert priors.from_state(mine.prior.to_state()) == mine.prior
    start = type(mine.prior)(spread=best.prior.scale**2)
    assert mine.log_likelihood < best.log_likelihood
    assert start.solve(x, s).prior == start
