"""Impute hidden counts under overdispersion, across rank, noise share and masked fraction.

Usage: python examples/imputation.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import kl_div

import countfactor as cf

output = Path(sys.argv[1])
output.mkdir(parents=True, exist_ok=True)


def losses(rank, noise_share, masked_fraction):
    """Each model's mean divergence from the true means of the hidden entries."""
    rng = np.random.default_rng(0)
    truth = rng.lognormal(0, 1, (200, rank)) @ rng.lognormal(0, 1, (rank, 300))
    truth *= 5 / truth.mean()
    # Gamma noise u with this variance makes up `noise_share` of the variance of truth × u.
    dispersion = noise_share / (1 - noise_share) * truth.var() / np.mean(truth**2)
    noise = rng.gamma(1 / dispersion, dispersion, truth.shape) if noise_share else 1
    hidden = rng.random(truth.shape) < masked_fraction
    counts = np.where(hidden, np.nan, rng.poisson(truth * noise))
    models = {
        "Rank one": cf.PoissonNMF(1),
        "Poisson NMF": cf.PoissonNMF(rank),
        "Negative binomial NMF": cf.NegativeBinomialNMF(rank, dispersion="shared"),
        "EBPMF": cf.EBPMF(rank, prior="gamma", tol=1e-6),
    }
    return {
        name: kl_div(truth, model.fit(counts).expected())[hidden].mean()
        for name, model in models.items()
    }


usual = {"rank": 3, "noise_share": 0.3, "masked_fraction": 0.1}
varied = {
    "rank": [1, 2, 3, 5],
    "noise_share": [0, 0.3, 0.5, 0.7],
    "masked_fraction": [0.1, 0.3, 0.5, 0.7],
}
figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
for ax, (setting, values) in zip(axes, varied.items(), strict=True):
    table = pd.DataFrame([losses(**usual | {setting: value}) for value in values], index=values)
    print(table.rename_axis(columns=setting).round(3), end="\n\n")
    table.plot(ax=ax, style=["k:", "o-", "s--", "^-"], markersize=4, legend=False, xticks=values)
    ax.set(xlabel=setting.replace("_", " ").capitalize(), ylabel="Divergence from the true mean")
    ax.spines[["top", "right"]].set_visible(False)
axes[0].set_ylim(bottom=0)
axes[0].legend(frameon=False)
figure.savefig(output / "imputation.png", dpi=90)
