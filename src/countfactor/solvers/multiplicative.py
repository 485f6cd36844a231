"""The classical multiplicative updates for Poisson NMF (Lee and Seung, 2001), which are EM."""

from dataclasses import dataclass, replace

import numpy as np

from countfactor.backends.formula import Values
from countfactor.backends.interface import Backend, Pairing, Side
from countfactor.backends.step_rule import StepRule
from countfactor.likelihoods.poisson import Allocation, Exposure
from countfactor.solvers.driver import Pace
from countfactor.solvers.newton import Iterate, Newton
from countfactor.solvers.parameters import Placed


@dataclass(frozen=True)
class Multiplicative(Newton):
    """Newton's bookkeeping, with another step and no extrapolation."""

    def advance(self, state: Iterate, pace: Pace) -> Iterate:
        passes, columns = self.passes, state.placed.columns
        rows = passes.map_rows(_updated_rows, state.placed, rule=self.row_rule)
        placed = Placed(rows, columns)
        gradients = (
            passes.backend.to_device(passes.column_sums(formula, placed, order=1)[1])
            for formula in (Allocation(), Exposure())
        )
        factors = _updated(columns.factors, self.column_rule, *gradients)
        placed = Placed(rows, replace(columns, factors=factors))
        return self.finished(state, placed, state.plain_rows, pace)


def _updated_rows(backend: Backend, pairing: Pairing, rule: StepRule) -> Side:
    gradients = (
        backend.gradient(backend.sums(formula, [pairing], rule.free, 1), rule.free)
        for formula in (Allocation(), Exposure())
    )
    return replace(pairing.own, factors=_updated(pairing.own.factors, rule, *gradients))


def _updated(factors: Values, rule: StepRule, allocation: Values, exposure: Values) -> Values:
    """The root of l2·l² + (exposure + l1)·l = the counts allocated to the factor."""
    counts, linear = factors * allocation, np.maximum(exposure, 0) + rule.l1
    denominator = linear + np.sqrt(linear * linear + 4 * rule.l2 * counts)
    seen = denominator > 0
    updated = np.where(seen, 2 * counts / np.where(seen, denominator, 1), factors)
    return np.maximum(updated, rule.floor)
