"""`PoissonNMF` and fastTopics, both with every default, on subsets of real data and on simulations.

    python benchmarks/defaults.py DATA_FOLDER [--rscript COMMAND] [--seed N]

The folder holds pbmc.h5ad, newsgroups.h5ad and tuft.h5ad. Another seed draws other subsets.
"""

import argparse
from pathlib import Path

import numpy as np
import peers
from harness import R, timed
from scipy import sparse

import countfactor as cf


def cases(folder, rng):
    pbmc, news, tuft = (
        cf.read(folder / f"{name}.h5ad").X for name in ("pbmc", "newsgroups", "tuft")
    )
    yield "tuft", tuft, 4
    for name, X, rows, ranks in ("pbmc", pbmc, 700, (5, 11)), ("newsgroups", news, 2000, (6, 14)):
        for rank in ranks:
            yield f"{rows} rows of {name}", X[rng.choice(X.shape[0], rows, replace=False)], rank
    yield (
        "simulated, overdispersed",
        cf.simulate.negative_binomial(1000, 3000, 9, random_state=rng).X,
        9,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Data | K | fastTopics | Ours | Ratio | Our log-likelihood less theirs |")
    for name, X, rank in cases(options.data, np.random.default_rng(options.seed)):
        X = sparse.csr_array(X)
        X = X[:, X.sum(axis=0) > 0][X.sum(axis=1) > 0]
        ((theirs, reached),) = peers.fasttopics_default(R(options.rscript), X, rank)
        ours, model = timed(lambda X=X, rank=rank: cf.PoissonNMF(rank).fit(X), repeats=3)
        gap = model.log_likelihood_ - reached
        print(
            f"| {name} | {rank} | {theirs:.1f} s | {ours:.2f} s | {theirs / ours:.0f}× |",
            f"{gap:+,.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
