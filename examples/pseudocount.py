"""Why the Jacobian-adjusted ELBO cannot choose a pseudocount, and held-out counts can.

Usage: python examples/pseudocount.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import countfactor as cf

output = Path(sys.argv[1])
output.mkdir(parents=True, exist_ok=True)

counts = cf.simulate.negative_binomial(200, 400, 3, depth=200).X.toarray()
print(f"{np.mean(counts == 0):.0%} of the counts are zero")

pseudocounts = 2.0 ** np.array([-16, -12, -8, -4, -2, -1, 0, 1, 2, 4])
models = {a: cf.LogEBMF(3, pseudocount=a, use_size_factors=False) for a in pseudocounts}
held_out = cf.compare(counts, models, n_masks=1).table.loc[pseudocounts, "score"]
# The derivative of log(1 + x/a) turns a density of the logarithms into one of the counts.
adjusted = [
    (model.fit(counts).elbo_ - np.log(counts + a).sum()) / counts.size
    for a, model in models.items()
]
print("pseudocount  adjusted ELBO  held-out score")
for row in zip(pseudocounts, adjusted, held_out, strict=True):
    print("{:11.3g}  {:13.3f}  {:14.3f}".format(*row))

model = cf.LogEBMF(3, pseudocount="auto", use_size_factors=False).fit(counts)
print(f"pseudocount='auto' chooses {model.pseudocount_:g}")

figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
curves = {"Adjusted ELBO per entry": adjusted, "Held-out log-probability per entry": held_out}
for ax, (name, values) in zip(axes, curves.items(), strict=True):
    ax.plot(pseudocounts, values, "o-", markersize=4)
    ax.axvline(model.pseudocount_, color="black", linestyle=":", label='pseudocount="auto"')
    ax.set_xscale("log", base=2)
    ax.set(xlabel="Pseudocount", ylabel=name)
    ax.spines[["top", "right"]].set_visible(False)
axes[1].legend(frameon=False)
figure.savefig(output / "pseudocount.png", dpi=90)
