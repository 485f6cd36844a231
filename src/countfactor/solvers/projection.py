"""Solving every row to convergence with the columns frozen.

Each row starts, is damped and stops on its own, so its answer does not depend on its company.
"""

from dataclasses import replace

import numpy as np

from countfactor.backends.formula import Values
from countfactor.backends.interface import Backend, Pairing, Side
from countfactor.backends.step_rule import StepRule
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.solvers.newton import row_loss, row_step

_MOST_STEPS = 100
# A row is done when its step is this small beside its largest coordinate. Newton's method
# converges quadratically, so that last step leaves a much smaller error.
_TOLERANCE = {4: 1e-3, 8: 1e-5}
_SHORTEST = 1e-3


def solve_rows(
    backend: Backend,
    pairing: Pairing,
    likelihood: Likelihood,
    rule: StepRule,
    most_steps: int = _MOST_STEPS,
) -> Side:
    own = pairing.own
    rule = replace(rule, sweeps=3 * rule.sweeps, keep=rule.keep / 3)
    solved, factors = own.factors.copy(), own.factors
    loss, proposed = row_step(backend, pairing, likelihood, rule)
    length, rows = np.ones_like(factors[:, :1]), np.arange(len(factors), like=factors)
    active = np.ones_like(loss, dtype=bool)
    for step in range(1, most_steps + 1):
        small = _is_small(factors, proposed, rule)
        solved[rows[active]] = np.where(small[:, None], _last(factors, proposed, rule), factors)[
            active
        ]
        active &= ~small & (length[:, 0] > _SHORTEST)
        count = int(active.sum())
        if count == 0 or step == most_steps:
            break
        if count <= len(rows) // 2:
            entries = pairing.entries.take_rows(backend.to_host(np.flatnonzero(active)))
            pairing = replace(pairing, entries=entries, own=pairing.own.take(active))
            factors, proposed, loss, length, rows, active = (
                array[active] for array in (factors, proposed, loss, length, rows, active)
            )
        trial = np.maximum(factors + length * (proposed - factors), rule.floor)
        tried = replace(pairing, own=replace(pairing.own, factors=trial))
        trial_loss, trial_proposed = row_step(backend, tried, likelihood, rule)
        better = trial_loss <= loss + _rounding(loss, factors)
        loss, keep = np.where(better, trial_loss, loss), better[:, None]
        factors, proposed = np.where(keep, trial, factors), np.where(keep, trial_proposed, proposed)
        length = np.where(keep, np.minimum(1.5 * length, 1), length / 3)
    return replace(own, factors=solved)


def settle_rows(
    backend: Backend, pairing: Pairing, fresh: Values, likelihood: Likelihood, rule: StepRule
) -> Side:
    """Solve each row from the `fresh` start that a new row gets, keeping it if it was better."""
    restarted = replace(pairing, own=replace(pairing.own, factors=backend.to_device(fresh)))
    side = solve_rows(backend, restarted, likelihood, rule)
    old, new = (
        row_loss(backend, replace(pairing, own=own), likelihood, rule)
        for own in (pairing.own, side)
    )
    worse = ~(new <= old + _rounding(old, side.factors))
    return replace(side, factors=np.where(worse[:, None], pairing.own.factors, side.factors))


def _is_small(factors: Values, proposed: Values, rule: StepRule) -> Values:
    size = np.abs(factors[:, : rule.free]).max(axis=1)
    return np.abs(proposed - factors).max(axis=1) <= _TOLERANCE[factors.itemsize] * size


def _last(factors: Values, proposed: Values, rule: StepRule) -> Values:
    """A negligible coordinate that is falling as fast as it may would end at the floor."""
    if not rule.keep:
        return proposed
    return np.where(proposed < 1.01 * rule.keep * factors, rule.floor, proposed)


def _rounding(loss: Values, factors: Values) -> Values:
    return (1e-7 if factors.itemsize == 4 else 1e-9) * (np.abs(loss) + 1)
