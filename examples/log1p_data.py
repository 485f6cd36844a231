"""Fit Poisson NMF, log1p NMF and log-count EBMF to counts whose factors multiply.

Usage: python examples/log1p_data.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import countfactor as cf

output = Path(sys.argv[1])
output.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
shares = rng.dirichlet(np.full(4, 0.125), size=100)
programs = np.tile(np.abs(rng.standard_normal(500)), (4, 1))
for program in programs[1:]:
    program[rng.choice(500, size=25, replace=False)] += np.abs(rng.normal(0, 2, size=25))
truth = np.expm1(shares @ programs)
counts = rng.poisson(truth)

models = {
    "Poisson NMF": cf.PoissonNMF(4),
    "log1p NMF": cf.Log1pNMF(4, use_size_factors=False),
    "log-count EBMF": cf.LogEBMF(4, use_size_factors=False, start="nmf"),
}
comparison = cf.compare(counts, models)
print(comparison)

figure = plt.figure(figsize=(12, 7), layout="constrained")
top, bottom = figure.subfigures(2)
for ax, (name, model) in zip(top.subplots(1, 3, sharey=True), models.items(), strict=True):
    fitted = model.fit(counts).embedding_
    # Each true program but the first is matched with the factor that follows it most closely.
    matches = np.corrcoef(shares[:, 1:], fitted, rowvar=False)[:3, 3:].argmax(axis=1)
    scaled = fitted[:, matches] / fitted[:, matches].max(axis=0)
    print(f"{name}: RMSE of the memberships {np.sqrt(np.mean((scaled - shares[:, 1:]) ** 2)):.3f}")
    ax.plot(shares[:, 1:], scaled, "o", markersize=3)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    ax.set(title=name, xlabel="True membership", ylabel="Fitted, over its largest value")
    ax.label_outer()
    ax.spines[["top", "right"]].set_visible(False)
left, right = bottom.subplots(1, 2)
cf.pl.fitted_against(models["log1p NMF"], truth, ax=left)
cf.pl.held_out(comparison, ax=right)
figure.savefig(output / "log1p-data.png", dpi=90)
