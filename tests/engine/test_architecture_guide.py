import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from countfactor.likelihoods.likelihood import Likelihood
from countfactor.models.non_negative import NonNegative


def test_the_guides_likelihood_fits():
    guide = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = {"dataclass": dataclass, "np": np, "Likelihood": Likelihood, "NonNegative": NonNegative}
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], names)
    rng = np.random.default_rng(0)
    means = (rng.gamma(2, 0.5, (60, 2)) @ rng.gamma(2, 0.5, (2, 50))) ** 2
    X = rng.poisson(means)
    model = names["SquareRootNMF"](2).fit(X)
    assert model.log_likelihood_ == pytest.approx(stats.poisson.logpmf(X, model.expected()).sum())
    assert model.log_likelihood_ > stats.poisson.logpmf(X, means).sum()
