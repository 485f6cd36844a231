"""Adding factors one at a time, each fitted to the residual of those before it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from countfactor.data.spread import PerRow, average, rowwise, summed
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.coupling import overlap
from countfactor.solvers.ebmf.observed import COLUMNS, ROWS, Observed
from countfactor.solvers.ebmf.state import NEGLIGIBLE, Fit, Halves, Vector
from countfactor.solvers.ebmf.trial import passing

_POWER_STEPS, _POWER_TOL = 30, 3e-3
_ATTEMPTS = 3


def with_another_factor(
    backfit: Backfit, fit: Fit, priors: tuple[Any, Any], least_gain: float, rng: np.random.Generator
) -> Fit | None:
    """None if no attempt raises the ELBO by `least_gain`."""
    for attempt in range(_ATTEMPTS):
        # A line's variance may have swallowed the factor, so one attempt ignores the variances.
        weighted = attempt != 1
        halves = tuple(
            half if weighted else replace(half, noise=backfit.data.ones(axis))
            for axis, half in enumerate(fit.halves)
        )
        pair = leading_pair(backfit.data, halves, priors, rng, folded=attempt < 2)
        if pair is None:
            continue
        guess = backfit.with_noise_for(fit.plus(*map(Vector.guess, pair, priors)), fit)
        found = passing(partial(backfit.advance, settled=fit), guess, fit.objective + least_gain)
        if found and found.alive()[-1]:
            return found
    return None


def leading_pair(
    data: Observed,
    halves: Halves,
    priors: tuple[Any, Any],
    rng: np.random.Generator,
    *,
    folded: bool = True,
    masks: Sequence[Any] = (True, True),
) -> list[PerRow] | None:
    """Alternating least squares on the residual, keeping to the signs that the priors allow.

    With `folded` the random start keeps to them too. Entries outside the `masks` stay zero.
    """
    precisions = [data.gain(axis) / half.noise for axis, half in enumerate(halves)]
    signs = [(prior.support[0] < 0, prior.support[1] > 0) for prior in priors]
    pair = [np.empty(0), np.empty(0)]
    # A side that may take either sign starts, so that either sign of a factor can be found.
    lead = ROWS if all(signs[ROWS]) and not all(signs[COLUMNS]) else COLUMNS
    pair[lead] = data.placed(lead, rng.standard_normal(data.shape[lead])) / np.sqrt(
        precisions[lead]
    )
    if not all(signs[lead]) and folded:
        pair[lead] = np.abs(pair[lead]) * (1 if signs[lead][1] else -1)
    energy = 0.0
    for _ in range(_POWER_STEPS):
        for axis in (1 - lead, lead):
            pair[axis], explained = _regressed(
                data, halves, axis, pair[1 - axis], precisions[1 - axis], signs[axis]
            )
            pair[axis] *= masks[axis]
            if not summed(np.count_nonzero, pair[axis]):
                return None
        previous, energy = energy, summed(np.sum, explained * masks[lead] * precisions[lead])
        if energy - previous < _POWER_TOL * energy:
            break
    ratio = (average(pair[1] ** 2) / average(pair[0] ** 2)) ** 0.25
    return [pair[0] * ratio, pair[1] / ratio]


def _regressed(
    data: Observed,
    halves: Halves,
    axis: int,
    regressor: PerRow,
    precision: PerRow,
    signs: tuple[bool, bool],
) -> tuple[PerRow, PerRow]:
    """Each line's coefficient on the regressor, and the sum of squares that it explains."""
    weighted = regressor * precision
    sums = data.weighing(axis, rowwise(_under, halves[1 - axis].means, regressor) * weighted)
    target = data.times(axis, weighted[None])[0] - rowwise(overlap, sums[:-1], halves[axis].means)
    # The ridge keeps a line that sees little of the regressor from a wild coefficient.
    curvature = np.maximum(sums[-1], NEGLIGIBLE * summed(np.sum, regressor * weighted))
    coefficient = target / (curvature + 1e-3 * average(curvature))
    limits = -np.inf if signs[0] else 0, np.inf if signs[1] else 0
    coefficient = rowwise(np.clip, coefficient, *limits)
    return coefficient, coefficient * target


def _under(table: np.ndarray, row: np.ndarray) -> np.ndarray:
    return np.vstack([table, row])
