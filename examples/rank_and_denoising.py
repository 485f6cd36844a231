"""Read the rank of simulated counts from their spectrum, then remove the noise.

Usage: python examples/rank_and_denoising.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import countfactor as cf

output = Path(sys.argv[1])
output.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
shares = rng.dirichlet(np.full(6, 0.3), size=600) * rng.lognormal(0, 0.4, size=(600, 1))
profiles = rng.gamma(0.5, 2, size=(6, 900)) * rng.lognormal(0, 1, size=900)
truth = shares @ profiles
counts = rng.poisson(truth)

methods = ["biwhiten", "edge", "changepoint", "double_changepoint", "ladle"]
estimates = {method: cf.estimate_rank(counts, method=method) for method in methods}
for estimate in estimates.values():
    print(estimate)

denoised = cf.denoise(counts).matrix()
for name, values in ("counts", counts), ("denoised", denoised):
    print(
        f"RMSE of the {name} against the true means: {np.sqrt(np.mean((values - truth) ** 2)):.2f}"
    )

figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
cf.pl.scree(estimates["biwhiten"], ax=axes[0, 0])
cf.pl.scree(estimates["edge"], ax=axes[1, 0])
cf.pl.change_probabilities(estimates["changepoint"], ax=axes[0, 1])
cf.pl.change_means(estimates["changepoint"], ax=axes[1, 1])
some = rng.choice(np.flatnonzero(truth < 10), size=3000, replace=False)
for ax, name, values in zip(axes[:, 2], ["Count", "Denoised"], [counts, denoised], strict=True):
    ax.plot(truth.flat[some], values.flat[some], ".", markersize=3, alpha=0.4)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel="True mean", ylabel=name, ylim=(-1, 16))
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(output / "rank-and-denoising.png", dpi=90)
