"""A Newton step on all of a line's means at once, for factors that are alike.

With the other side fixed, a line's means m lose τ(½ mᵀGm − tᵀm) + Σₖ hₖ(mₖ), where hₖ is the least
divergence and variance term at that mean. A posterior of variance v from the evidence (x, s) has
h′ = (x − m)/s² and h″ = 1/v − 1/s².
"""

import numpy as np
from numba.extending import register_jitable

from countfactor.backends.cpu.compilation import jit_variant
from countfactor.data.spread import PerRow, rowwise
from countfactor.solvers.ebmf.observed import Observed
from countfactor.solvers.ebmf.state import Half, Vector

# A step costs K³ for each line and, with missing entries, holds K² numbers for each.
_MOST_FACTORS, _MOST_NUMBERS = 32, 1 << 24
# A mean goes at most this share of the way to a bound, near which the quadratic fails.
_REACH = 0.8
# A mean whose prior is this many times stiffer than the data stays where it is.
_STIFFEST = 1e6


def affordable(data: Observed, rank: int) -> bool:
    lines = 1 if data.shortfall is None else max(data.shape)
    return 1 < rank <= _MOST_FACTORS and rank * rank * lines <= _MOST_NUMBERS


def leapt_means(half: Half, gram: PerRow, targets: PerRow, precision: PerRow) -> PerRow:
    """The means after the step, from the posteriors of `half` and from G, t and τ."""
    slopes, bends = zip(*map(_slope_and_bend, half.vectors), strict=True)
    supports = np.array([(0.0, 0.0) if v.is_given else v.prior.support for v in half.vectors])
    pulls = targets - half.table(slopes) / precision
    return rowwise(_stepped, half.means, gram, pulls, half.table(bends) / precision, supports)


def _slope_and_bend(vector: Vector) -> tuple[PerRow, PerRow]:
    x, s = vector.evidence or (0.0, np.inf)
    information = 1 / (s * s)
    return (x - vector.mean) * information, rowwise(_bend, vector.variance, information)


def _bend(variance: np.ndarray, information: np.ndarray) -> np.ndarray:
    """h″ where that is positive. It is infinite for a value that is known."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.maximum(1 / variance - information, 0)


def _stepped(means: np.ndarray, *problem: np.ndarray) -> np.ndarray:
    stepped = means.copy()
    jit_variant(_step_lines)(stepped, *map(np.ascontiguousarray, problem))
    return stepped


def _step_lines(
    means: np.ndarray, gram: np.ndarray, pulls: np.ndarray, bends: np.ndarray, supports: np.ndarray
) -> None:
    """Head for the minimum; a mean that reaches its limit is held there, and the others go on."""
    rank, lines = means.shape
    curvature, factor = np.empty((rank, rank)), np.empty((rank, rank))
    pull, way, free = np.empty(rank), np.empty(rank), np.empty(rank, np.int64)
    start = np.empty(rank)
    for line in range(lines):
        own, size = min(line, gram.shape[2] - 1), 0
        for k in range(rank):
            start[k], pull[k] = means[k, line], pulls[k, line]
            for other in range(rank):
                curvature[k, other] = gram[k, other, own]
                pull[k] -= curvature[k, other] * means[other, line]
            if bends[k, line] < _STIFFEST * curvature[k, k]:
                curvature[k, k] += bends[k, line]
                free[size] = k
                size += 1
        while size:
            _solve(curvature, pull, free[:size], factor, way)
            length, blocked = 1.0, -1
            for place in range(size):
                k = free[place]
                limit = start[k] + _REACH * (supports[k, int(way[place] > 0)] - start[k])
                if abs(limit - means[k, line]) < length * abs(way[place]):
                    length, blocked = abs((limit - means[k, line]) / way[place]), place
            for place in range(size):
                means[free[place], line] += length * way[place]
                pull[free[place]] *= 1 - length
            if blocked < 0:
                break
            size -= 1
            free[blocked] = free[size]


@register_jitable(error_model="numpy")
def _solve(
    curvature: np.ndarray, pull: np.ndarray, free: np.ndarray, factor: np.ndarray, way: np.ndarray
) -> None:
    """way = curvature⁻¹·pull over the free coordinates, by Cholesky with the diagonal inverted."""
    for a, k in enumerate(free):
        way[a] = pull[k]
        for b in range(a + 1):
            rest = curvature[k, free[b]]
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            if b < a:
                factor[a, b] = rest * factor[b, b]
                way[a] -= factor[a, b] * way[b]
            else:
                factor[a, a] = 1 / np.sqrt(max(rest, 1e-9 * curvature[k, k]))
        way[a] *= factor[a, a]
    for a in range(len(free) - 1, -1, -1):
        way[a] *= factor[a, a]
        for b in range(a):
            way[b] -= factor[a, b] * way[a]
