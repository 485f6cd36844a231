"""Time `cf.EBMF` against flashier on shifted-log pbmc, and `cf.LogEBMF` with entries held out.

python benchmarks/ebmf.py DATA_FOLDER [--rscript "Rscript"]
"""

import argparse
import shlex
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import io, sparse

import countfactor as cf

RANK, MIN_SD, QUALITY = 8, 0.01128189, 87_856_000
R_PROGRAM = f"""
Y <- as(Matrix::readMM(commandArgs(TRUE)[1]), "CsparseMatrix")
took <- system.time(fit <- flashier::flash(
  Y, S = {MIN_SD}, var_type = 2, ebnm_fn = ebnm::ebnm_point_exponential,
  greedy_Kmax = {RANK}, backfit = TRUE, verbose = 0))
cat(sprintf("flashier: %.1f s, ELBO %.0f, %d factors", took[["elapsed"]], fit$elbo, fit$n_factors))
"""


def timed_fit(label: str, model: cf.EBMF, X: sparse.csr_array) -> cf.EBMF:
    started = time.perf_counter()
    model.fit(X)
    print(
        f"{label}: {time.perf_counter() - started:.2f} s, ELBO {model.elbo_:,.0f}, "
        f"{model.n_components_} factors, {model.n_iter_} sweeps"
    )
    return model


def in_r(rscript: str, Y: sparse.csr_array) -> str:
    with tempfile.TemporaryDirectory() as folder:
        data, program = Path(folder, "Y.mtx"), Path(folder, "time.R")
        io.mmwrite(data, Y)
        program.write_text(R_PROGRAM)
        return subprocess.check_output([*shlex.split(rscript), program, data], text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rscript", help="the command of an R that has flashier")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    X = sparse.csr_array(cf.read(arguments.data / "pbmc.h5ad").X, dtype=np.float64)
    totals = X.sum(axis=1)
    Y = (sparse.diags_array(totals.mean() / totals) @ X).log1p()
    chosen = np.random.default_rng(0).choice(np.prod(X.shape), X.nnz, replace=False)
    held = np.divmod(np.sort(chosen), X.shape[1])
    holed = X + sparse.csr_array((np.full(X.nnz, np.nan), held), shape=X.shape)

    model = cf.EBMF(RANK, prior="point_exponential", min_sd=MIN_SD, max_iter=1).fit(Y)
    cf.LogEBMF(RANK, max_iter=1).fit(holed)
    timed_fit("EBMF, converged", model.set_params(max_iter=1000), Y)
    sweeps = 1 + int(np.searchsorted(model.history_.objective, QUALITY))
    timed_fit(f"EBMF, to an ELBO of {QUALITY:,}", model.set_params(max_iter=sweeps), Y)
    model = timed_fit(f"LogEBMF, {X.nnz:,} missing", cf.LogEBMF(RANK), holed)
    counts, started = X[held], time.perf_counter()
    score = model.log_probability_at(counts, *held).mean()
    print(f"Scoring them: {time.perf_counter() - started:.2f} s, {score:.4f} each")
    if arguments.rscript:
        print(in_r(arguments.rscript, Y))


if __name__ == "__main__":
    main()
