"""The Newton step of each line, against many plain updates."""

import numpy as np

import countfactor as cf
from countfactor.backends import select_backend
from countfactor.data.containers import as_matrix
from countfactor.solvers.ebpmf.axis import Axis
from countfactor.solvers.ebpmf.beliefs import Beliefs
from countfactor.solvers.ebpmf.leaps import leapt_counts
from countfactor.solvers.ebpmf.lines import Lines
from countfactor.solvers.passes import Passes


def test_a_step_from_the_optimum_stays_there_though_some_entries_are_tiny():
    rng = np.random.default_rng(0)
    columns = rng.gamma(1, 1, (3, 60))
    rows = rng.uniform(10, 100, (40, 3)) * [1, 1, 0]
    passes = Passes(as_matrix(rng.poisson(rows @ columns)), select_backend("cpu", 1))
    lines = Lines.facing(Axis(passes, np.float64), Beliefs.frozen(columns, np.log(columns)))
    priors = (cf.priors.Gamma(mean=50, shape=0.15),) * 3
    solution = lines.start(priors, rows + 1e-9)
    for _ in range(300):
        solution = lines.judged(Beliefs.given(priors, solution.counts, lines.exposure))
    shares = solution.beliefs.geometric(np.float64)[:, 2]
    assert ((shares > 1e-8) & (shares < 1e-6)).sum() > 20
    leapt = leapt_counts(lines.axis, solution.beliefs, lines.other)
    np.testing.assert_allclose(leapt, solution.counts, atol=1e-3)
