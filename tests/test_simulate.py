import numpy as np
import pytest

import countfactor as cf


@pytest.mark.parametrize("name", ["poisson", "log1p", "glmpca", "negative_binomial"])
def test_counts_have_the_stated_mean_and_variance(name):
    dispersion = np.linspace(0.1, 1, 200) * (name == "negative_binomial")
    options = {"dispersion": dispersion} if dispersion.any() else {}
    truth = getattr(cf.simulate, name)(300, 200, 3, **options)
    means = truth.expected()
    z = (truth.X.toarray() - means) / np.sqrt(means + dispersion * means**2)
    assert z.mean() == pytest.approx(0, abs=0.02)
    assert z.var() == pytest.approx(1, abs=0.04)


def test_recovery_has_a_place_for_every_true_factor():
    truth = cf.simulate.poisson(100, 50, 3)
    matches, correlations = truth.recovery(truth.embedding[:, [2, 1]])
    assert matches.tolist() == [-1, 1, 0]
    assert correlations == pytest.approx([0, 1, 1])
    with pytest.raises(ValueError, match="100 rows"):
        truth.recovery(truth.embedding[:5])


@pytest.mark.parametrize("dispersion", [0, np.inf, "high", [1, 2]])
def test_a_wrong_dispersion_is_named(dispersion):
    with pytest.raises(ValueError, match="dispersion must be"):
        cf.simulate.negative_binomial(10, 10, 2, dispersion=dispersion)
