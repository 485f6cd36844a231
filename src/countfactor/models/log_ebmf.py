"""Empirical Bayes matrix factorization of shifted-log counts."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from countfactor.checks import require_number, require_switch
from countfactor.data.matrix import Matrix
from countfactor.models.ebmf import EBMF
from countfactor.models.observations import Observations
from countfactor.solvers.driver import Ascent
from countfactor.solvers.ebmf import shifted_log

_LEAST_PSEUDOCOUNT, _MOST_PSEUDOCOUNT = 1e-12, 1e12
# Entries are scored this many at a time, so that the temporaries stay in the cache.
_ENTRIES_AT_ONCE = 1 << 15


@dataclass(eq=False, repr=False)
class LogEBMF(EBMF):
    """`EBMF` of y = log(1 + x/(s·a)), which takes and scores counts x.

    The probability of a count is the normal's mass between the transforms of x ± ½, and
    `expected` is s·a·(E eʸ − 1). `elbo_` belongs to y, so it cannot compare pseudocounts.

    Parameters
    ----------
    pseudocount : float or "auto"
        a. "auto" chooses it by the probability of held-out counts; see `pseudocount_`.
    use_size_factors : bool
        Whether s is each row's total over the mean total, or 1. `fit` may also be given s.
    min_sd : float or None
        By default, the sd of y for a feature with one count expected in all rows; see `min_sd_`.

    See `EBMF` for the other parameters and attributes.
    """

    _: KW_ONLY
    pseudocount: float | str = 1.0
    use_size_factors: bool = True
    prior: Any = "point_exponential"

    takes_counts = True
    takes_signed = False
    if TYPE_CHECKING:
        pseudocount_: float = field(init=False)

    def log_probability_at(
        self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, *, extra_mean: Any = 0.0
    ) -> np.ndarray:
        eta = self._eta_at(rows, columns)
        x, extra = (np.broadcast_to(np.asarray(v, np.float64), eta.shape) for v in (x, extra_mean))
        for start in range(0, len(eta), _ENTRIES_AT_ONCE):
            part = slice(start, start + _ENTRIES_AT_ONCE)
            at = rows[part], columns[part]
            centre, variance = self._centre(eta[part], *at), self._variance_at(*at)
            shift = self._shift_at(at[0])
            if extra[part].any():
                centre = centre + np.log1p(extra[part] / shift * np.exp(-centre - 0.5 * variance))
            eta[part] = shifted_log.log_probability(x[part], centre, np.sqrt(variance), shift)
        return eta

    def _check_settings(self) -> None:
        super()._check_settings()
        require_switch("use_size_factors", self.use_size_factors)
        pseudocount = require_number("pseudocount", self.pseudocount, positive=True)
        if not _LEAST_PSEUDOCOUNT <= pseudocount <= _MOST_PSEUDOCOUNT:
            raise ValueError(
                f"pseudocount must lie between {_LEAST_PSEUDOCOUNT:g} and {_MOST_PSEUDOCOUNT:g}, "
                f"not {self.pseudocount!r}."
            )

    def _derives_size_factors(self) -> bool:
        return self.use_size_factors

    def _normal_values(self, data: Observations, fitted: bool) -> tuple[Matrix, None]:
        shifts = _shifts(data, self.pseudocount_ if fitted else float(self.pseudocount))
        return data.matrix.derive(shifted_log.transformed, data.matrix.split(shifts)), None

    def _least_sd(self, data: Observations) -> float:
        if self.min_sd is not None:
            return float(self.min_sd)
        return shifted_log.least_sd(data.matrix.shape[0], float(self.pseudocount))

    def _results(self, data: Any, ascent: Ascent, *, reorder: bool) -> dict[str, Any]:
        results = super()._results(data, ascent, reorder=reorder)
        return results | {"pseudocount_": float(self.pseudocount)}

    def _score(self, data: Observations, features: np.ndarray) -> float:
        matrix, (rows, columns) = data.matrix, self._projected(data, features)[1]
        per_row = rows.means.T, np.sqrt(rows.noise), _shifts(data, self.pseudocount_)
        total = matrix.runner.total(
            shifted_log.block_log_probability,
            matrix.blocks,
            *map(matrix.split, per_row),
            components=columns.means,
            column_sd=np.sqrt(columns.noise),
        )
        return float(total)

    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        centre, variance = self._centre(eta, rows, columns), self._variance_at(rows, columns)
        return shifted_log.mean_count(centre, variance, self._shift_at(rows))

    def _shift_at(self, rows: np.ndarray) -> Any:
        return self.pseudocount_ * (1.0 if self.size_factors_ is None else self.size_factors_[rows])


def _shifts(data: Observations, pseudocount: float) -> np.ndarray:
    sizes = data.size_factors
    return pseudocount * (np.ones(data.matrix.shape[0]) if sizes is None else sizes)
