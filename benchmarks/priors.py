"""Time `cf.ebnm` against R's ebnm, and the warm-started solves that the factorizations make.

python benchmarks/priors.py [--rscript "Rscript"] [--n 1000000] [PRIOR ...]
"""

import argparse
import shlex
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import countfactor as cf

PARAMETRIC = ["normal", "point_normal", "point_laplace", "point_exponential"]
R_PROGRAM = """
arguments <- commandArgs(TRUE)
pairs <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), ncol = 2)
invisible(ebnm::ebnm(pairs[1:100, 1], pairs[1:100, 2], prior_family = arguments[2]))
took <- system.time(fit <- ebnm::ebnm(pairs[, 1], pairs[, 2], prior_family = arguments[2]))
cat(sprintf("%.4f %.4f", took[["elapsed"]], as.numeric(fit$log_likelihood)))
"""


def simulate(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Normal observations, counts, and the s of both."""
    rng = np.random.default_rng(0)
    theta, s = rng.exponential(3, n) * (rng.random(n) < 0.3), rng.uniform(0.5, 2, n)
    return rng.normal(theta, s), rng.poisson(s * theta).astype(float), s


def seconds(call: Callable[[], object], repeat: int) -> float:
    call()
    return float(np.median(timeit.repeat(call, number=1, repeat=repeat)))


def in_r(rscript: str, x: np.ndarray, s: np.ndarray, prior: str) -> list[float]:
    """R's seconds and log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        data, program = Path(folder, "data"), Path(folder, "time.R")
        np.concatenate([x, s]).tofile(data)
        program.write_text(R_PROGRAM)
        command = [*shlex.split(rscript), str(program), str(data), prior]
        return [float(word) for word in subprocess.check_output(command).split()]


def whole_fits(priors: list[str], n: int, rscript: str | None) -> None:
    x, _, s = simulate(n)
    for prior in priors:
        fit = partial(cf.ebnm, x, s, prior)
        ours = seconds(fit, 3)
        line = f"{prior:20} {ours:7.3f} s, log-likelihood {fit().log_likelihood:.3f}"
        if rscript:
            theirs, reached = in_r(rscript, x, s, prior)
            line += f"; R {theirs:.2f} s, {reached:.3f}; {theirs / ours:.0f}x"
        print(line, flush=True)


def quick_solves(n: int) -> None:
    x, y, s = simulate(n)
    problems = [(cf.ebnm, x, prior) for prior in PARAMETRIC]
    for fit, data, name in [*problems, (cf.ebpm, y, "gamma"), (cf.ebpm, y, "point_gamma")]:
        start = fit(1.05 * data, s, name).prior
        took = seconds(partial(start.solve, data, s, quick=True), 50)
        print(f"{name:20} quick solve of {n:,}: {took * 1e6:5.0f} µs, {took / n * 1e9:.0f} ns each")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*", default=PARAMETRIC)
    parser.add_argument("--n", type=int, default=1_000_000)
    parser.add_argument("--rscript", help="the command that runs an R with ebnm installed")
    options = parser.parse_args()
    whole_fits(options.priors, options.n, options.rscript)
    quick_solves(4_000)
    quick_solves(16_500)
