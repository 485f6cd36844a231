import numpy as np
import pytest
from scipy import integrate, special

from countfactor.priors import elementwise
from countfactor.priors.special.log_gamma import log_factorial, remainders
from countfactor.priors.special.truncated_normal import truncated


def test_log_gamma_and_its_derivatives():
    z = np.append(np.geomspace(1e-12, 1e3, 500), [7.999999, 8.0])
    value, slope, curvature = elementwise.values(remainders, (z,))
    close = {"rtol": 1e-12, "atol": 1e-12}
    np.testing.assert_allclose(value + z * np.log(z) - z, special.gammaln(z), **close)
    np.testing.assert_allclose(slope + np.log(z), special.digamma(z), **close)
    np.testing.assert_allclose(curvature + 1 / z, special.polygamma(1, z), **close)
    np.testing.assert_allclose(log_factorial(z), special.gammaln(z + 1), **close)


def test_truncated_normal_mass():
    t = np.append(-np.geomspace(1e-6, 1e100, 2000), np.linspace(0, 40, 200))
    expected = np.where(t < 0, np.log(special.erfcx(np.abs(t) / 2**0.5) / 2), special.log_ndtr(t))
    log_mass = elementwise.values(truncated, (t,))[0]
    np.testing.assert_allclose(log_mass, expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("t", [-1e9, -1e4, -40.0, -3.0, -0.5, 0.0, 0.5, 3.0, 9.0])
def test_truncated_normal_moments(t):
    def moment(power):
        top = 50 / max(-t, 1)
        density = lambda u: u**power * np.exp(t * u - u * u / 2)  # noqa: E731
        return integrate.quad(density, 0, top, epsabs=0, epsrel=1e-13)[0]

    mean = moment(1) / moment(0)
    result = truncated(np.float64(t))
    assert result.mean == pytest.approx(mean, rel=1e-12, abs=0)
    assert result.variance == pytest.approx(moment(2) / moment(0) - mean**2, rel=1e-11, abs=0)


@pytest.mark.parametrize("n", [0, 1, 3, 16, 31, 32, 33, 2048, 2049, 5003])
def test_compiled_formulas_match_numpy_at_any_length(n):
    z = np.random.default_rng(n).gamma(2, 4, n)
    z.flags.writeable = False
    expected = np.array(remainders(z))
    np.testing.assert_allclose(elementwise.values(remainders, (z,)), expected, atol=1e-12)
    np.testing.assert_allclose(elementwise.sums(remainders, (z,)), expected.sum(1), atol=1e-9)
