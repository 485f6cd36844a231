"""Time `estimate_rank` against the R package `dimension`, and on whole real data sets.

Usage: python benchmarks/rank.py DATA_FOLDER

The folder holds lung.csv (genes × cells), pbmc.h5ad and newsgroups.h5ad. The times of `dimension`
are recorded ones (2 cores, AMD Zen 5), so the ratios hold on such a machine only.
"""

import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from harness import timed

import countfactor as cf


def report(name, X, *, recorded=None, repeats=5, **settings):
    median, estimate = timed(lambda: cf.estimate_rank(X, **settings), repeats)
    against = f", {recorded / median:.0f}× dimension's recorded {recorded} s" if recorded else ""
    print(f"{name}: {estimate} in {median:.3f} s{against}")


def main(folder):
    lung = pd.read_csv(folder / "lung.csv", index_col=0).T
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(100, 50_000))
    wide[:, :10] += rng.normal(scale=6**0.5, size=(100, 10))
    for method in "changepoint", "auto":
        report("lung", lung, recorded=0.5, method=method, max_rank=50)
        report("100 × 50,000 noise", wide, recorded=2.2, method=method, max_rank=50)
    for name in "pbmc", "newsgroups":
        report(name, anndata.read_h5ad(folder / f"{name}.h5ad"), repeats=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
