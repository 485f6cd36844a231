"""Estimating the negative binomial dispersion φ_ij = (a row's share) · (a column's share)."""

from dataclasses import dataclass, replace

import numpy as np

from countfactor.backends.formula import Values
from countfactor.backends.interface import Backend, Side
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.likelihoods.negative_binomial import DispersionSlope
from countfactor.likelihoods.rising_factorial import RisingFactorial
from countfactor.solvers.parameters import Placed
from countfactor.solvers.passes import Passes

KINDS = ("feature", "shared", "sample", "both")
LEAST, MOST = 1e-8, 1e6
# Each log φ is normal around a common centre with this precision, so rare features follow it.
_PRECISION = 1.0


@dataclass(frozen=True)
class Dispersion:
    """Newton steps on log φ. `kind` is one of `KINDS`, or "fixed".

    The rows' centre is estimated unless `row_centre` gives it.
    """

    likelihood: Likelihood
    kind: str
    row_centre: float | None = None

    @property
    def every(self) -> int:
        return 1 << 62 if self.kind == "fixed" else 3

    def improved(self, passes: Passes, placed: Placed, length: float) -> Placed:
        formula, backend = DispersionSlope(self.likelihood), passes.backend
        if self.kind in ("feature", "shared", "both"):
            current = backend.to_host(placed.columns.dispersion)
            totals = passes.column_sums(formula, passes.in_float64(placed))[0]
            if self.kind == "shared":
                step = -totals[:, 0].sum() / _safe_curvature(*totals.sum(axis=0))
            else:
                step = _shrunk_step(np.log(current), *totals.T)
            moved = backend.to_device(_moved(current, step * length))
            placed = replace(placed, columns=replace(placed.columns, dispersion=moved))
        if self.kind in ("sample", "both"):
            current = _row_dispersion(passes, placed)
            totals = passes.row_sums(formula, passes.in_float64(placed))[0]
            step = _shrunk_step(np.log(current), totals[:, 0], totals[:, 1], self.row_centre)
            shares = passes.matrix.split(_moved(current, step * length))
            rows = passes.matrix.runner.map(_with_dispersion, placed.rows, shares, backend=backend)
            placed = replace(placed, rows=rows)
        return placed

    def loss(self, passes: Passes, placed: Placed) -> float:
        loss = -gamma_terms(passes, placed)
        if self.kind in ("feature", "both"):
            loss += _prior_loss(passes.backend.to_host(placed.columns.dispersion), None)
        if self.kind in ("sample", "both"):
            loss += _prior_loss(_row_dispersion(passes, placed), self.row_centre)
        return loss


def gamma_terms(passes: Passes, placed: Placed) -> float:
    """The part of the log-likelihood that depends on φ and not on the means."""
    return passes.total(RisingFactorial(), passes.in_float64(placed, rank=1))


def _shrunk_step(
    logs: np.ndarray, slope: np.ndarray, curvature: np.ndarray, centre: float | None = None
) -> np.ndarray:
    """Move every log φ and their centre at once, so that all can head for 0 together."""
    curvature = _safe_curvature(slope, curvature)
    slope = slope + _PRECISION * (logs - (logs.mean() if centre is None else centre))
    stiffness = curvature + _PRECISION
    drift = (
        0.0 if centre is not None else -(slope / stiffness).sum() / (curvature / stiffness).sum()
    )
    return (_PRECISION * np.clip(drift, -1, 1) - slope) / stiffness


def _safe_curvature(slope: Values, curvature: Values) -> Values:
    """Enough to keep a step within 1, also where the loss is concave."""
    return np.maximum(np.maximum(curvature, np.abs(slope)), 1e-12)


def _moved(current: np.ndarray, step: Values) -> np.ndarray:
    return np.clip(current * np.exp(step), LEAST, MOST)


def _prior_loss(dispersion: np.ndarray, centre: float | None) -> float:
    logs = np.log(dispersion)
    deviations = logs - (logs.mean() if centre is None else centre)
    return 0.5 * _PRECISION * float(np.square(deviations).sum())


def _row_dispersion(passes: Passes, placed: Placed) -> np.ndarray:
    matrix = passes.matrix
    return matrix.join(matrix.runner.map(_dispersion_of, placed.rows, backend=passes.backend))


def _dispersion_of(side: Side, backend: Backend) -> np.ndarray:
    return backend.to_host(side.dispersion)


def _with_dispersion(side: Side, dispersion: np.ndarray, backend: Backend) -> Side:
    return replace(side, dispersion=backend.to_device(dispersion))
