"""Estimating the negative binomial dispersion φ_ij = (a row's share) · (a column's share)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from countfactor.backends.formula import Formula, Values
from countfactor.backends.interface import Backend, Pairing, Side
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
                lines = _Lines.of(current, totals)
                step = lines.step(*_centre_and_drift(lines.sums()))
            moved = backend.to_device(_moved(current, step * length))
            placed = replace(placed, columns=replace(placed.columns, dispersion=moved))
        if self.kind in ("sample", "both"):
            runner = passes.matrix.runner
            blocks = passes.map_rows(_row_lines, passes.in_float64(placed), formula=formula)
            centre, drift = self.row_centre, 0.0
            if centre is None:
                centre, drift = _centre_and_drift(runner.total(_Lines.sums, blocks))
            options = {"centre": centre, "drift": drift, "length": length, "backend": backend}
            rows = runner.map(_stepped_rows, placed.rows, blocks, **options)
            placed = replace(placed, rows=rows)
        return placed

    def loss(self, passes: Passes, placed: Placed) -> float:
        loss = -gamma_terms(passes, placed)
        if self.kind in ("feature", "both"):
            loss += _prior_loss(_log_moments(placed.columns, 0.0), centred=False)
        if self.kind in ("sample", "both"):
            centre = self.row_centre
            moments = passes.matrix.runner.total(_log_moments, placed.rows, centre=centre or 0.0)
            loss += _prior_loss(moments, centred=centre is not None)
        return loss


def gamma_terms(passes: Passes, placed: Placed) -> float:
    """The part of the log-likelihood that depends on φ and not on the means."""
    return passes.total(RisingFactorial(), passes.in_float64(placed, rank=1))


@dataclass(frozen=True)
class _Lines:
    """Some lines' log φ, with the slope and curvature of their loss without the prior."""

    logs: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, dispersion: np.ndarray, totals: np.ndarray) -> Self:
        return cls(np.log(dispersion), totals[:, 0], _safe_curvature(*totals.T))

    def sums(self) -> np.ndarray:
        """What `_centre_and_drift` needs, which adds over lines."""
        give = 1 / (self.curvature + _PRECISION)
        terms = self.logs, (self.slope + _PRECISION * self.logs) * give, give, self.curvature * give
        return np.array([len(give), *map(np.sum, terms)])

    def step(self, centre: float, drift: float) -> np.ndarray:
        pull = _PRECISION * (centre + drift - self.logs)
        return (pull - self.slope) / (self.curvature + _PRECISION)


def _centre_and_drift(sums: np.ndarray) -> tuple[float, float]:
    """The centre moves in the same Newton step as every log φ, so all can head for 0 together."""
    count, logs, slope, give, curvature = sums
    centre = logs / count
    return centre, np.clip((_PRECISION * centre * give - slope) / curvature, -1, 1)


def _row_lines(backend: Backend, pairing: Pairing, formula: Formula) -> _Lines:
    totals = backend.sums(formula, [pairing], 0, 0).totals
    return _Lines.of(backend.to_host(pairing.own.dispersion), backend.to_host(totals))


def _stepped_rows(
    side: Side, lines: _Lines, centre: float, drift: float, length: float, backend: Backend
) -> Side:
    moved = _moved(backend.to_host(side.dispersion), lines.step(centre, drift) * length)
    return replace(side, dispersion=backend.to_device(moved))


def _safe_curvature(slope: Values, curvature: Values) -> Values:
    """Enough to keep a step within 1, also where the loss is concave."""
    return np.maximum(np.maximum(curvature, np.abs(slope)), 1e-12)


def _moved(current: np.ndarray, step: Values) -> np.ndarray:
    return np.clip(current * np.exp(step), LEAST, MOST)


def _log_moments(side: Any, centre: float) -> np.ndarray:
    deviations = np.log(side.dispersion) - centre
    return np.array([len(deviations), float(deviations.sum()), float(np.square(deviations).sum())])


def _prior_loss(moments: np.ndarray, centred: bool) -> float:
    count, total, squares = moments
    return 0.5 * _PRECISION * float(squares if centred else squares - total**2 / count)
