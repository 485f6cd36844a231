import numpy as np
import pytest
from scipy import integrate, special, stats

import countfactor as cf
from countfactor import priors

NAMES = ["point_mass", "gamma", "point_gamma", "gamma_mixture"]


@pytest.fixture(scope="module")
def study(reference):
    return reference("ebpm")


def log_poisson(y, mean):
    return special.xlogy(y, mean) - mean - special.gammaln(y + 1)


@pytest.mark.parametrize(("name", "value"), [("gamma", -4765.883), ("point_gamma", -4596.924)])
def test_fits_match_r(study, name, value):
    fit = cf.ebpm(study["y"], study["s"], prior=name)
    assert fit.log_likelihood == pytest.approx(value, abs=1e-3)
    np.testing.assert_allclose(fit.mean, study[f"{name}_mean"], atol=1e-4)


def test_point_mass_is_the_pooled_rate(study):
    y, s = study["y"], study["s"]
    fit, rate = cf.ebpm(y, s, "point_mass"), y.sum() / s.sum()
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(y, s * rate).sum())
    np.testing.assert_allclose([fit.mean, np.exp(fit.mean_log), fit.sd + rate], rate)


def test_the_mixture_fits_at_least_as_well_as_the_point_gamma(study):
    assert cf.ebpm(study["y"], study["s"], "gamma_mixture").log_likelihood > -4596.924


@pytest.mark.parametrize(("y", "s"), [(0, 1), (0.01, 3), (2.5, 0.2), (40, 2), (0, 0)])
@pytest.mark.parametrize(
    ("prior", "parts"),
    [
        (priors.Gamma(shape=1.5, mean=3), [(1, 1.5, 3)]),
        (priors.PointGamma(weight=0.6, shape=20, mean=3), [(0.6, 20, 3)]),
        (priors.PointGamma(weight=1, shape=2, mean=3), [(1, 2, 3)]),
        (
            priors.GammaMixture(grid=[(1, 0.1), (9, 8)], weights=[0.3, 0.7]),
            [(0.3, 1, 0.1), (0.7, 9, 8)],
        ),
    ],
)
def test_posterior_matches_quadrature(prior, parts, y, s):
    log_rate = np.linspace(-45, 7, 4001)
    rate = np.exp(log_rate)
    density = rate * sum(w * stats.gamma.pdf(rate, a, scale=m / a) for w, a, m in parts)
    likelihood = log_poisson(y, s * rate)
    null = (1 - sum(part[0] for part in parts)) * (y == 0)

    def integral(values):
        return integrate.trapezoid(values * density * np.exp(likelihood), log_rate)

    total = null + integral(1)
    mean = integral(rate) / total
    expected = (
        np.log(total),
        mean,
        np.sqrt(integral(rate**2) / total - mean**2),
        -np.inf if null else integral(log_rate) / total,
        integral(likelihood) / total - np.log(total),
    )
    fit = cf.ebpm([y], s, prior.frozen())
    found = fit.log_likelihood, fit.mean[0], fit.sd[0], fit.mean_log[0], fit.kl
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("shape", [0.5, 1e4])
def test_counts_in_the_millions(name, shape):
    rng = np.random.default_rng(0)
    rate = rng.gamma(shape, 5e6 / shape, 500)
    y = rng.poisson(rate)
    fit = cf.ebpm(y, 1, name)
    truth = stats.nbinom.logpmf(y, shape, shape / (shape + 5e6)).sum()
    assert fit.log_likelihood > truth
    prior = fit.prior
    if name == "gamma_mixture":
        weights, shapes, means = prior.weights, prior.grid[:, :1], prior.grid[:, 1:]
    else:
        weights, shapes, means = (
            [getattr(prior, "weight", 1)],
            np.array([[prior.shape]]),
            prior.mean,
        )
    marginals = weights @ stats.nbinom.pmf(y, shapes, shapes / (shapes + means))
    assert fit.log_likelihood == pytest.approx(np.log(marginals).sum(), abs=1e-4)
    assert (np.abs(fit.mean - rate) < 5 * fit.sd).all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("count", [0, 1e-8, 3, 4e6])
def test_equal_counts_reach_the_poisson_limit(name, count):
    fit = cf.ebpm(np.full(50, count), 2, name)
    assert fit.log_likelihood == pytest.approx(50 * log_poisson(count, count), abs=1e-5)
    np.testing.assert_allclose(fit.mean, count / 2, rtol=1e-4)
    assert not np.isnan([fit.kl, *fit.mean_log, *fit.sd]).any()


def test_only_exact_zeros_come_from_the_spike(study):
    fit = cf.ebpm(study["y"] + 1e-9, study["s"])
    assert fit.prior.weight == 1
    assert np.isfinite(fit.mean_log).all()
    fit = cf.ebpm(study["y"], study["s"])
    np.testing.assert_array_equal(np.isinf(fit.mean_log), study["y"] == 0)


@pytest.mark.parametrize("name", NAMES)
def test_zero_exposure_changes_nothing(study, name):
    y, s = study["y"][:200], study["s"][:200]
    plain, fit = cf.ebpm(y, s, name), cf.ebpm([*y, 0], [*s, 0], name)
    assert fit.prior == plain.prior
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-9)
    assert cf.ebpm([0, 0], 0, name).log_likelihood == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], 1, "normal"), "Unknown prior 'normal'.*'gamma'.*'point_mass'"),
        (([1, -2], 1), r"y\[1\] is -2.*non-negative"),
        (([np.nan], 1), r"y\[0\] is nan"),
        (([1, 2], [1, -1]), r"s\[1\] is -1.*positive"),
        (([1, 2], [1, np.nan]), r"s\[1\] is nan"),
        (([1, 2], np.inf), r"s\[0\] is inf"),
        (([0, 2], 0), r"s\[1\] is 0.*where the count is 0"),
        (([0, 2], 1, priors.GammaMixture(grid=[(1, 0)])), "No component.*observation 2"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        cf.ebpm(*arguments)
