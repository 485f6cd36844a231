"""Fit two factors to counts that have one, and see which methods notice.

Usage: python examples/spare_factor.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import countfactor as cf

output = Path(sys.argv[1])
output.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
rates = rng.permutation(np.linspace(1, 1000, 100))
counts = rng.poisson(rates, size=(50, 100))

one, two = (cf.PoissonNMF(k).fit(counts) for k in (1, 2))
print(f"Log-likelihood: {one.log_likelihood_:,.1f} with 1, {two.log_likelihood_:,.1f} with 2")
pruned = cf.EBPMF(2).fit(counts)
print(f"EBPMF(2) keeps {pruned.n_components_}, with an ELBO of {pruned.elbo_:,.1f}")
comparison = cf.compare(counts, {f"k={k}": cf.PoissonNMF(k) for k in (2, 3)})
print(comparison)

figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
for ax, name, model in zip(axes, ["PoissonNMF(2)", "EBPMF(2)"], [two, pruned], strict=False):
    parts = model.embedding_.mean(axis=0) * model.components_.T
    for factor, part in enumerate(parts.T):
        ax.plot(rates, part, "o", markersize=3, label=f"factor_{factor}")
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    ax.set(title=name, xlabel="True rate of a feature", ylabel="The factor's part of it")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
cf.pl.held_out(comparison, ax=axes[2])
figure.savefig(output / "spare-factor.png", dpi=90)
