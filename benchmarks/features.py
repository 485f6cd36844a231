"""Time and memory of every feature, on inputs of many shapes.

    python benchmarks/features.py [SECTION ...]

Sections: shapes, ranks, options, containers, functions, commands, cold. All by default.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from harness import iteration_seconds, peak_bytes, timed
from scipy import sparse

import countfactor as cf

MODELS = [
    "PoissonNMF",
    "Log1pNMF",
    "NegativeBinomialNMF",
    "GLMPCA",
    "GaussianNMF",
    "EBPMF",
    "EBMF",
    "LogEBMF",
]
# Rows, columns and counts a row.
SHAPES = {
    "tiny": (100, 500, 300),
    "tall": (50_000, 300, 30),
    "wide": (200, 50_000, 8000),
    "deep": (1000, 1000, 10**6),
    "text": (8000, 10_000, 40),
    "cells": (3000, 12_000, 1100),
}


@cache
def counts(shape):
    n, p, depth = SHAPES[shape]
    return cf.simulate.poisson(n, p, 10, depth=depth, random_state=7).X


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def fitted(name, X, rank=10, arguments=None, **settings):
    """(seconds, model), with the kernels already loaded."""
    model, arguments = getattr(cf, name), arguments or {}
    model(2, max_iter=1).fit(X, **arguments)
    return timed(lambda: model(rank, **settings).fit(X, **arguments))


def shapes():
    row("Default fit, K=10: seconds (iterations)", *SHAPES)
    row("Nonzeros", *(f"{counts(shape).nnz:,}" for shape in SHAPES))
    for name in MODELS:
        fits = (fitted(name, counts(shape)) for shape in SHAPES)
        row(name, *(f"{seconds:.2f} ({model.n_iter_})" for seconds, model in fits))


def ranks():
    X, rng = counts("cells"), np.random.default_rng(0)
    row("K", "ms an iteration, 1 thread", "2 threads", "speed-up", "peak MB")
    for rank in 2, 5, 10, 20, 50, 100, 200:
        init = rng.random((X.shape[0], rank)), rng.random((rank, X.shape[1]))

        def fit(threads, iterations, rank=rank, init=init):
            return cf.PoissonNMF(rank, n_jobs=threads, max_iter=iterations, tol=0).fit(X, init=init)

        one, two = (1e3 * iteration_seconds(fit(n, 25 if rank < 50 else 5)) for n in (1, 2))
        row(
            rank,
            f"{one:.1f}",
            f"{two:.1f}",
            f"{one / two:.2f}",
            f"{peak_bytes(lambda: fit(2, 1)) / 1e6:.0f}",
        )


def options():
    X, rng = counts("cells"), np.random.default_rng(0)
    holes = sparse.random_array(X.shape, density=X.nnz / np.prod(X.shape), rng=rng) * np.nan
    cases = {
        "plain": (X, {}),
        "as many missing as nonzero": (X + holes, {}),
        "8 batches": (X, {"batch": rng.integers(8, size=X.shape[0])}),
        "3× the rows": (sparse.vstack([X] * 3), {}),
        "10× the rows": (sparse.vstack([X] * 10), {}),
    }
    row("K=10: ms an iteration; peak bytes a stored entry", *cases)
    for name in MODELS[0], MODELS[1], MODELS[5]:
        cells = []
        for data, arguments in list(cases.values())[: 5 if name == MODELS[0] else 3]:
            model = fitted(name, data, arguments=arguments, max_iter=7, tol=0)[1]
            each = np.diff(model.history_.seconds).mean()
            peak = peak_bytes(lambda model=model, data=data, a=arguments: model.fit(data, **a))
            cells.append(f"{1e3 * each:.0f}; {peak / data.nnz:.0f}")
        row(name, *cells)


def containers():
    X = counts("cells")
    dense = X.toarray().astype(np.float32)
    given = {kind: X.asformat(kind) for kind in ("csr", "csc", "coo")}
    given |= {"NumPy": dense, "DataFrame": pd.DataFrame(dense), "AnnData": anndata.AnnData(X)}
    row("PoissonNMF(10), seconds", *given)
    row("", *(f"{fitted('PoissonNMF', data)[0]:.2f}" for data in given.values()))


def functions():
    data = anndata.AnnData(counts("cells"))
    model, folder = cf.PoissonNMF(10).fit(data), Path(tempfile.mkdtemp())
    calls = {
        "fit": lambda: cf.PoissonNMF(10).fit(data),
        "tl.factorize": lambda: cf.tl.factorize(data, cf.PoissonNMF(10)),
        "transform": lambda: model.transform(data),
        "score": lambda: model.score(data),
        "save and load": lambda: (model.save(folder / "m.h5"), cf.load(folder / "m.h5")),
        "markers": lambda: cf.markers(model, data),
        "estimate_rank": lambda: cf.estimate_rank(data),
        "denoise": lambda: cf.denoise(data, rank=10),
        "compare, one model": lambda: cf.compare(data, {"poisson": cf.PoissonNMF(10)}),
        "consensus, 3 runs": lambda: cf.consensus(cf.PoissonNMF(10), data, 3),
        "pl.structure": lambda: cf.pl.structure(model),
        "report": lambda: cf.report(model, data, folder / "report.html"),
    }
    row("Call", "seconds", "peak MB")
    for name, call in calls.items():
        peak = peak_bytes(call)
        row(name, f"{timed(call)[0]:.2f}", f"{peak / 1e6:.0f}")
    shutil.rmtree(folder)


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    run = partial(subprocess.run, command, check=True, capture_output=True)
    return f"{timed(partial(run, env=os.environ | environment))[0]:.2f}"


def commands():
    with tempfile.TemporaryDirectory() as name:
        data, out = Path(name, "cells.h5ad"), Path(name, "out")
        anndata.AnnData(counts("cells")).write_h5ad(data)
        row("Command", "seconds")
        for arguments in (
            ["--help"],
            ["demo"],
            ["fit", data, "-k", 10, "--model", "poisson", "-o", out],
            ["transform", out, data, "-o", Path(name, "new")],
            ["rank", data],
            ["compare", data, "-k", 10, "--model", "poisson"],
        ):
            row(arguments[0], python("-m", "countfactor", *arguments))


def cold():
    """A whole process, with an empty cache of kernels and then with that cache."""
    data = "import countfactor as cf; X = cf.simulate.poisson(600, 1000, 4).X; "
    row("Process", "cold seconds", "warm")
    for call in "cf.PoissonNMF(4).fit(X)", "cf.auto(X)":
        with tempfile.TemporaryDirectory() as folder:
            row(call, *(python("-c", data + call, NUMBA_CACHE_DIR=folder) for _ in range(2)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = shapes, ranks, options, containers, functions, commands, cold
    for section in sections:
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n{section.__name__}\n")
            section()
