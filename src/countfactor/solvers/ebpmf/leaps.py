"""Newton steps on G = exp(E log), one small problem for each line.

With the other side fixed, a line loses −Σ x log(G·G′) + Σₖ hₖ(Gₖ), where hₖ is the least expected
mean and divergence at that Gₖ. Near the present G each hₖ is about c·G − d·log G, which is the
loss of two invented entries; so the engine's Newton step serves as it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from countfactor.backends.formula import Formula, Values, away_from_zero
from countfactor.backends.interface import Backend, Pairing, Side
from countfactor.backends.step_rule import StepRule
from countfactor.data.entries import Entries
from countfactor.data.spread import PerRow, rowwise
from countfactor.likelihoods.poisson import Poisson
from countfactor.solvers.ebpmf.axis import Axis
from countfactor.solvers.ebpmf.beliefs import Beliefs

# Entries below this share of their line's largest are left to the plain update.
_LEAST_SHARE = 1e-6
_STIFFEST, _KEEP = 1e4, 0.2


@dataclass(frozen=True)
class CountsAndPrices(Formula):
    """−x log η for a count, and |x|·η for a negative x, which stands for a price."""

    sparse = True

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        inverse = 1 / away_from_zero(eta)
        ratio = np.maximum(x, 0.0) * inverse
        # Only the derivatives are used.
        return x, -np.minimum(x, 0.0) - ratio, ratio * inverse

    def polynomial(self) -> tuple[Values, Values]:
        return 0.0, 0.0


def leapt_counts(axis: Axis, own: Beliefs, other: Beliefs, sweeps: int = 6) -> PerRow:
    """The counts that are allocated after a Newton step from these beliefs."""
    current, facing = own.geometric(axis.dtype), other.geometric(axis.dtype)
    rank = len(own.priors)
    rule = StepRule(rank, rank, 0.0, 0.0, 0.0, _KEEP, Poisson.least_correction, sweeps)
    invented = rowwise(_invented, own.counts, own.mean, own.variance, current)
    if axis.of_rows:
        proposed = axis.by_block(_stepped_rows, current, facing, invented, rule)
    else:
        proposed = _stepped_columns(axis, current, facing, invented, rule)
    usable = (current >= _LEAST_SHARE) & (proposed < 1 / _LEAST_SHARE)
    return axis.counts(rowwise(np.where, usable, proposed, current), facing, own.null)


def _stepped_rows(
    axis: Axis, current: np.ndarray, facing: np.ndarray, invented: np.ndarray, rule: StepRule
) -> np.ndarray:
    passes, placed = axis.passes, axis.place(current, facing)
    steps = passes.map_rows(_row_step, placed, passes.matrix.split(invented), rule=rule)
    return passes.matrix.join(steps)


def _stepped_columns(
    axis: Axis, current: np.ndarray, facing: PerRow, invented: np.ndarray, rule: StepRule
) -> np.ndarray:
    passes, placed = axis.passes, axis.place(current, facing)
    extra = _pairing(passes.backend, invented, Side(placed.columns.factors))
    return passes.backend.to_host(passes.column_step(CountsAndPrices(), placed, rule, extra))


def _invented(
    counts: np.ndarray, mean: np.ndarray, variance: np.ndarray, geometric: np.ndarray
) -> np.ndarray:
    """For each line, K counts d and then K prices −c.

    They match the slope of h, which is counts / G, and its curvature where that is positive:
    (1/ψ′(α) − counts) / G² for a gamma posterior of shape α.
    """
    (lines, rank), dtype = geometric.shape, geometric.dtype
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        shape = (mean * mean / variance).astype(dtype)
    counts, geometric = counts.astype(dtype), np.ascontiguousarray(geometric.T)
    stiffest = _STIFFEST * (1 + counts.sum(axis=0))
    shape = np.fmin(shape, stiffest)
    inverse_trigamma = shape * (1 - (0.5 * shape + 0.5) / (shape * (shape + 1) + 0.5))
    barrier = np.maximum(inverse_trigamma - counts, 0)
    # The smallest entries are held from both sides. Were a high price to push them down instead,
    # the step's correction would make the other entries answer to it.
    barrier += (geometric < _LEAST_SHARE) * (1 + counts)
    absent = geometric == 0
    price = (counts + barrier + absent * stiffest) / (geometric + absent * dtype.type(_LEAST_SHARE))
    invented = np.empty((lines, 2 * rank), dtype)
    invented[:, :rank], invented[:, rank:] = (barrier * ~absent).T, -price.T
    return invented


def _pairing(backend: Backend, invented: np.ndarray, own: Side) -> Pairing:
    lines, width = invented.shape
    indptr = np.arange(lines + 1, dtype=np.int32) * np.int32(width)
    indices = np.tile(np.arange(width, dtype=np.int32), lines)
    selectors = np.tile(np.eye(width // 2, dtype=invented.dtype), (2, 1))
    entries = Entries(indptr, indices, invented.ravel(), None, width)
    return Pairing(entries, replace(own, scale=None), Side(backend.to_device(selectors)))


def _row_step(
    backend: Backend, pairing: Pairing, invented: np.ndarray, rule: StepRule
) -> np.ndarray:
    pairings = [pairing, _pairing(backend, invented, pairing.own)]
    return backend.to_host(backend.step(CountsAndPrices(), pairings, rule, scored=False)[1])
