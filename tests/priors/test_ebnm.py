import numpy as np
import pytest
from scipy import integrate, stats

import countfactor as cf
from countfactor import priors

PARAMETRIC = {
    "normal": -4517.003,
    "point_normal": -4091.127,
    "point_laplace": -4088.230,
    "point_exponential": -3924.132,
}
ON_A_GRID = {
    "normal_scale_mixture": -4087.53,
    "unimodal": -3918.75,
    "unimodal_symmetric": -4083.50,
    "unimodal_nonnegative": -3918.75,
    "npmle": -3914.57,
}
NAMES = [*PARAMETRIC, "generalized_binary", *ON_A_GRID]


@pytest.fixture(scope="module")
def study(reference):
    return reference("ebnm")


def components(prior):
    """(weight, atom or SciPy distribution) pairs, written from the families' definitions."""
    if hasattr(prior, "grid"):
        make = {
            "normal_scale_mixture": lambda g: stats.norm(0, g),
            "unimodal_symmetric": lambda g: stats.uniform(-g, 2 * g),
            "npmle": float,
        }.get(prior.name, lambda g: stats.uniform(min(g, 0), abs(g)))
        pairs = zip(prior.weights, prior.grid, strict=True)
        return [(w, make(g) if g else 0.0) for w, g in pairs if w]
    slab = {
        "point_laplace": stats.laplace(0, prior.scale),
        "point_exponential": stats.expon(0, prior.scale),
        "generalized_binary": stats.truncnorm(-10, np.inf, prior.scale, prior.scale / 10),
    }.get(prior.name, stats.norm(0, prior.scale))
    weight = getattr(prior, "weight", 1.0)
    return [(1 - weight, 0.0), (weight, slab)]


def by_quadrature(prior, x, s):
    """The log marginal, mean, sd, lfsr and KL of one observation."""
    nodes, masses = [], []
    for weight, part in components(prior):
        if isinstance(part, float):
            nodes.append([part])
            masses.append([weight])
            continue
        low, high = np.clip(part.support(), -40, 40)
        for ends in [(low, 0)] * bool(low < 0) + [(0, high)] * bool(high > 0):
            edges = np.linspace(*ends, 201)
            u, w = np.polynomial.legendre.leggauss(12)
            half = (edges[1] - edges[0]) / 2
            theta = (edges[:-1, None] + half * (u + 1)).ravel()
            nodes.append(theta)
            masses.append(weight * part.pdf(theta) * np.tile(w * half, 200))
    theta = np.concatenate(nodes)
    log_likelihood = stats.norm.logpdf(x, theta, s)
    joint = np.concatenate(masses) * np.exp(log_likelihood)
    q, log_marginal = joint / joint.sum(), np.log(joint.sum())
    mean = q @ theta
    lfsr = min(q[theta <= 0].sum(), q[theta >= 0].sum())
    sd = np.sqrt(q @ (theta - mean) ** 2)
    return log_marginal, mean, sd, lfsr, q @ log_likelihood - log_marginal


@pytest.mark.parametrize("name", PARAMETRIC)
def test_parametric_fits_match_r(study, name):
    fit = cf.ebnm(study["x"], study["s"], prior=name)
    assert fit.log_likelihood == pytest.approx(PARAMETRIC[name], abs=1e-3)
    np.testing.assert_allclose(fit.mean, study[f"{name}_mean"], atol=1e-4)
    np.testing.assert_allclose(fit.sd, study[f"{name}_sd"], atol=1e-4)


@pytest.mark.parametrize("name", ON_A_GRID)
def test_grid_fits_reach_r(study, name):
    # The grids differ from R's, and its values are quoted with an allowance of 0.05.
    reached = cf.ebnm(study["x"], study["s"], prior=name).log_likelihood
    assert ON_A_GRID[name] - 0.05 <= reached < ON_A_GRID[name] + 2


def test_no_family_beats_the_npmle(study):
    reached = {name: cf.ebnm(study["x"], study["s"], name).log_likelihood for name in NAMES}
    assert max(reached, key=reached.get) == "npmle"


@pytest.mark.parametrize("name", NAMES)
def test_posterior_matches_quadrature(study, name):
    prior = cf.ebnm(study["x"], study["s"], name).prior.frozen()
    for x, s in [(-6, 0.5), (-1, 1), (0, 2), (0.3, 0.2), (3, 1), (17, 1.5), (40, 500), (-9e3, 9e3)]:
        fit = cf.ebnm([x], s, prior)
        found = fit.log_likelihood, fit.mean[0], fit.sd[0], fit.lfsr[0], fit.kl
        np.testing.assert_allclose(
            found,
            by_quadrature(prior, x, s),
            rtol=2e-4 if s > 9 else 1e-7,
            atol=1e-9 if s < 9 else 1e-6,
        )


def test_generalized_binary_is_truncated_at_zero():
    prior = priors.GeneralizedBinary(weight=1, scale=1).frozen()
    # The unnormalised posterior at x = -3, s = 0.1, over its value at θ = 0.
    density = lambda t, power=0: t**power * np.exp(-200 * t - 100 * t * t)  # noqa: E731
    mass, first = (integrate.quad(density, 0, 1, (power,), epsabs=0)[0] for power in (0, 1))
    fit = cf.ebnm([-3], 0.1, prior)
    at_zero = stats.norm.logpdf(-3, 0, 0.1) + stats.norm.logpdf(0, 1, 0.1)
    assert fit.log_likelihood == pytest.approx(at_zero + np.log(mass), rel=1e-10)
    assert fit.mean[0] == pytest.approx(first / mass, rel=1e-8)


def test_far_tails_of_the_exponential():
    prior = priors.PointExponential(weight=1, scale=2).frozen()
    fit = cf.ebnm([-1e12, 1e12], 1, prior)
    np.testing.assert_allclose(fit.mean, [1e-12, 1e12 - 0.5], rtol=1e-11)
    np.testing.assert_allclose(fit.sd, [1e-12, 1], rtol=1e-11)
    assert cf.ebnm([1e12], 1, prior).log_likelihood == pytest.approx(
        -5e11 + 1 / 8 - np.log(2), abs=1e-3
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("outlier", [1e3, -1e3, 1e8, 1e30])
def test_outliers_leave_everything_finite(study, name, outlier):
    fit = cf.ebnm(np.append(study["x"][:200], outlier), 1, name)
    assert np.isfinite([fit.log_likelihood, fit.kl, *fit.mean, *fit.sd]).all()
    assert ((fit.lfsr >= 0) & (fit.lfsr <= 1)).all()
    assert fit.mean.min() >= fit.prior.support[0]
    if outlier > 0:
        assert fit.mean[-1] == pytest.approx(outlier, rel=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_infinite_s_returns_the_prior_and_changes_nothing_else(study, name):
    x, s = study["x"][:300], study["s"][:300]
    plain, fit = cf.ebnm(x, s, name), cf.ebnm([np.nan, *x], [np.inf, *s], name)
    assert (fit.prior, fit.log_likelihood) == (plain.prior, plain.log_likelihood)
    np.testing.assert_array_equal(fit.mean[1:], plain.mean)
    vague = cf.ebnm([0.0], 1e8, fit.prior.frozen())
    for field in ("mean", "sd", "lfsr"):
        assert getattr(fit, field)[0] == pytest.approx(getattr(vague, field)[0], abs=1e-9)
    assert cf.ebnm([1.0, 2.0], np.inf, name).log_likelihood == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("x", [np.zeros(20), np.tile([-0.5, 0.5], 10), np.zeros(1)])
def test_everything_null(name, x):
    fit = cf.ebnm(x, 1, name)
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(x).sum(), abs=1e-9)
    np.testing.assert_allclose([fit.mean, fit.sd, 1 - fit.lfsr], 0, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_units_and_mode_do_not_matter(study, name, unit):
    x, s = study["x"][:300], study["s"][:300]
    plain = cf.ebnm(x, s, name)
    moved = cf.ebnm((x + 7) * unit, s * unit, type(plain.prior)(mode=7 * unit))
    assert moved.log_likelihood + 300 * np.log(unit) == pytest.approx(plain.log_likelihood)
    np.testing.assert_allclose(moved.mean / unit - 7, plain.mean, atol=1e-4)
    np.testing.assert_allclose(moved.lfsr, plain.lfsr, atol=1e-4)


@pytest.mark.parametrize("name", ["point_normal", "point_laplace", "point_exponential"])
def test_a_rare_signal_among_many_observations_is_found(name):
    x = np.random.default_rng(0).normal(size=100_000)
    x[[5, 50_001]] = 30, 20
    fit = cf.ebnm(x, 1, name)
    assert 1e-5 < fit.prior.weight < 1e-4
    assert fit.mean[5] == pytest.approx(30, abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], 1, "cauchy"), "Unknown prior 'cauchy'.*'point_normal'.*'unimodal'"),
        (([1, 2], 1, "gamma"), "Unknown prior 'gamma'"),
        (([1, 2], 1, priors.Gamma()), "NormalMeansPrior"),
        (([1, 2], [1, -1]), r"s\[1\] is -1.*positive.*infinite"),
        (([1, 2], [np.nan, 1]), r"s\[0\] is nan.*positive"),
        (([1, 2], 0), r"s\[0\] is 0"),
        (([1, np.nan], 1), r"x\[1\] is nan"),
        ((np.ma.masked_equal([1, 2], 2), 1), r"x\[1\] is nan"),
        (([np.inf, 1], 1), r"x\[0\] is inf"),
        (([1, 2], [1, 1, 1]), "each of the 2 values"),
        (([], 1), "non-empty vector"),
        (([[1, 2], [3, 4]], 1), "non-empty vector"),
        ((["a"], 1), "real numbers"),
        (([1j], 1), "real numbers"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        cf.ebnm(*arguments)


def test_the_result_does_not_depend_on_the_callers_arrays(study):
    x = study["x"].copy()
    fit = cf.ebnm(x)
    np.testing.assert_array_equal(x, study["x"])
    x[:] = 0
    np.testing.assert_array_equal(fit.lfsr, cf.ebnm(study["x"]).lfsr)
