"""Sums of the data alone."""

from dataclasses import dataclass

import numpy as np

from countfactor.backends.formula import Formula, Values


@dataclass(frozen=True)
class Margins(Formula):
    """The counts, and how many of them are positive."""

    n_totals = 2
    sparse = True

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        return x, np.where(x > 0, 1.0, 0.0)

    def polynomial(self) -> tuple[Values, Values]:
        return 0.0, 0.0
