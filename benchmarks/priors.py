"""Time `cf.ebnm` on a million observations, beside R's ebnm where that is installed.

python benchmarks/priors.py [--rscript COMMAND]
"""

import argparse
from functools import partial

import numpy as np
from harness import R, timed

import countfactor as cf

PRIORS = "normal", "point_normal", "point_laplace", "point_exponential"
COUNT = 1_000_000


def main(r):
    rng = np.random.default_rng(0)
    theta, s = rng.exponential(3, COUNT) * (rng.random(COUNT) < 0.3), rng.uniform(0.5, 2, COUNT)
    x = rng.normal(theta, s)
    for prior in PRIORS:
        ours, fit = timed(partial(cf.ebnm, x, s, prior), repeats=5)
        line = f"{prior:20} {ours:7.3f} s, log-likelihood {fit.log_likelihood:.3f}"
        if r.has("ebnm"):
            program = f"""
                solve <- function(rows) ebnm::ebnm(D[rows, 1], D[rows, 2], prior_family = "{prior}")
                invisible(solve(1:100))
                took <- seconds(fit <- solve(TRUE))
                answer(c(took, fit$log_likelihood))
            """
            theirs, reached = r.run(program, D=np.c_[x, s])
            line += f"; R {theirs:.2f} s, {reached:.3f}; {theirs / ours:.0f}×"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    main(R(parser.parse_args().rscript))
