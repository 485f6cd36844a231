"""Alternating Newton steps on rows and columns, with extrapolation."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol

import numpy as np

from countfactor.backends.formula import Values
from countfactor.backends.interface import Backend, Pairing, Side
from countfactor.backends.step_rule import StepRule
from countfactor.data.runner import PerBlock
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.solvers.driver import Ascent, Pace, Schedule, climb
from countfactor.solvers.parameters import Columns, Parameters, Placed
from countfactor.solvers.passes import Passes

# The loss of each row of a block, and the factors that it should move to.
Proposal = tuple[Values, Values]
# See `_pushed`. Nesterov's method has 1 and 1.
_STRIDE, _LEAD = 1.7, 0.7


class Nuisance(Protocol):
    """Parameters other than the factors, improved now and then with the factors held fixed."""

    @property
    def every(self) -> int:
        """Iterations from one update to the next."""

    def improved(self, passes: Passes, placed: Placed, length: float) -> Placed: ...

    def loss(self, passes: Passes, placed: Placed) -> float:
        """The part of the loss, its prior included, that does not depend on the factors."""


@dataclass(frozen=True)
class Iterate:
    placed: Placed
    objective: float
    # The pass that finds the objective also finds the rows' next step, so it is kept.
    proposed_rows: PerBlock
    # The proposal that the rows were pushed on from. Its change gives the next push.
    plain_rows: PerBlock
    nuisance_losses: tuple[float, ...]
    steps: int = 0
    # The rows that made that proposal, if an iteration has been taken.
    earlier_rows: PerBlock | None = None


Detour = Callable[[Iterate], Iterate] | None


@dataclass(frozen=True)
class Newton:
    passes: Passes
    likelihood: Likelihood
    row_rule: StepRule
    column_rule: StepRule
    # Turns the summed loss into the objective that users see.
    objective_of: Callable[[float], float] = operator.neg
    nuisances: tuple[Nuisance, ...] = ()

    def start(self, parameters: Parameters) -> Iterate:
        placed = self.passes.place(parameters)
        losses = tuple(nuisance.loss(self.passes, placed) for nuisance in self.nuisances)
        return self.evaluated(placed, self.passes.matrix.runner.map(_staying, placed.rows), losses)

    def advance(self, state: Iterate, pace: Pace) -> Iterate:
        """Step the rows and push them on, then step the columns.

        The columns are not pushed: they follow the rows anyway, so pushing both doubles the
        momentum, which is unstable beyond ½ and has one iteration in five rejected.
        """
        passes, runner, columns = self.passes, self.passes.matrix.runner, state.placed.columns
        rows, plain, rule = state.placed.rows, state.proposed_rows, self.row_rule
        if pace.length < 1:
            plain = runner.map(_shortened, rows, plain, length=pace.length)
        before = state.earlier_rows or rows, state.plain_rows
        rows = runner.map(_pushed, rows, plain, *before, pace=pace, rule=rule)
        proposed = passes.column_step(self.likelihood, Placed(rows, columns), self.column_rule)
        if self.likelihood.reach < np.inf:
            spread = reduce(np.maximum, runner.gather(runner.map(_spread, rows)))
            proposed = within_reach(columns.factors, proposed, spread, self.likelihood.reach)
        columns = replace(columns, factors=_between(columns.factors, proposed, pace.length))
        found = self.finished(state, Placed(rows, columns), plain, pace)
        return replace(found, earlier_rows=state.placed.rows)

    def finished(self, state: Iterate, placed: Placed, plain: PerBlock, pace: Pace) -> Iterate:
        """End the iteration that began at `state`, given its new factors."""
        passes, losses = self.passes, [*state.nuisance_losses]
        for position, nuisance in enumerate(self.nuisances):
            if state.steps % nuisance.every == 0:
                placed = nuisance.improved(passes, placed, pace.length)
                losses[position] = nuisance.loss(passes, placed)
        return self.evaluated(placed, plain, tuple(losses), state.steps + 1)

    def evaluated(
        self, placed: Placed, plain: PerBlock, nuisance_losses: tuple[float, ...], steps: int = 0
    ) -> Iterate:
        runner = self.passes.matrix.runner
        proposals = self.passes.map_rows(
            row_step, placed, likelihood=self.likelihood, rule=self.row_rule
        )
        loss = sum(runner.gather(runner.map(_summed_loss, proposals))) + sum(nuisance_losses)
        loss += _summed_penalty(placed.columns, self.column_rule)
        objective = self.objective_of(loss) if np.isfinite(loss) else -np.inf
        return Iterate(placed, objective, proposals, plain, nuisance_losses, steps)

    def penalty(self, placed: Placed) -> float:
        runner = self.passes.matrix.runner
        rows = runner.total(_summed_penalty, placed.rows, rule=self.row_rule)
        return rows + _summed_penalty(placed.columns, self.column_rule)

    def with_rows_stepped(self, state: Iterate) -> Iterate:
        """Half an iteration: the rows take their proposed step and the columns stay."""
        runner, plain = self.passes.matrix.runner, state.proposed_rows
        rows = runner.map(_moved, state.placed.rows, plain)
        return self.evaluated(replace(state.placed, rows=rows), plain, state.nuisance_losses)

    def run(
        self, parameters: Parameters, iterations: int, tol: float = 0.0, detour: Detour = None
    ) -> Parameters:
        """Iterations that are part of a start, and so of no history."""
        ascent, schedule = Ascent(self.start(parameters)), Schedule(iterations, tol)
        return self.passes.collect(climb(self.advance, ascent, schedule, detour).best.placed)


def row_step(
    backend: Backend, pairing: Pairing, likelihood: Likelihood, rule: StepRule
) -> Proposal:
    """Each row's penalised loss where it is now, and where it should go next."""
    current = pairing.own.factors
    loss, proposed = backend.step(likelihood, [pairing], rule)
    if likelihood.reach < np.inf:
        proposed = within_reach(current, proposed, _spread(pairing.other), likelihood.reach)
    return loss + _penalties(current, rule), proposed


def row_loss(backend: Backend, pairing: Pairing, likelihood: Likelihood, rule: StepRule) -> Values:
    """The loss of `row_step` alone."""
    loss = backend.sums(likelihood, [pairing], 0, 0).totals[:, 0]
    return loss + _penalties(pairing.own.factors, rule)


def _penalties(factors: Values, rule: StepRule) -> Values:
    if not (rule.l1 or rule.l2):
        return 0.0
    penalised = factors[:, : rule.penalised].astype(np.float64)
    return (penalised * (rule.l1 + 0.5 * rule.l2 * penalised)).sum(axis=1)


def _summed_penalty(side: Side | Columns, rule: StepRule) -> float:
    return float(np.sum(_penalties(side.factors, rule)))


def within_reach(current: Values, proposed: Values, spread: Values, reach: float) -> Values:
    """Shorten each row's step, so that its largest change in η grows only logarithmically."""
    step = proposed - current
    change = np.sqrt(np.square(step * spread, dtype=np.float64).sum(axis=1)) / reach + 1e-12
    return current + step * (np.log1p(change) / change).astype(step.dtype)[:, None]


def _spread(side: Side) -> Values:
    return np.abs(side.factors).max(axis=0)


def _staying(side: Side) -> Proposal:
    return None, side.factors


def _summed_loss(proposal: Proposal) -> float:
    return float(proposal[0].sum())


def _between(current: Values, proposed: Values, length: float) -> Values:
    return proposed if length == 1 else current + length * (proposed - current)


def _shortened(side: Side, proposal: Proposal, length: float) -> Proposal:
    return proposal[0], _between(side.factors, proposal[1], length)


def _moved(side: Side, proposal: Proposal) -> Side:
    return replace(side, factors=proposal[1])


def _pushed(
    side: Side, plain: Proposal, earlier: Side, previous: Proposal, pace: Pace, rule: StepRule
) -> Side:
    """Nesterov's push or, at a bold pace, y + stride·g + momentum·Δ(y + lead·g) for the step g.

    A longer stride speeds up the slow directions, and a shorter lead keeps the fast ones stable.
    An error in those then falls only by √(1 − lead) in an iteration, which slows an easy fit.
    """
    if not pace.momentum:
        return _moved(side, plain)
    push = _change(previous[1], plain[1], pace.momentum)
    if pace.is_bold:
        lag = pace.momentum * (1 - _LEAD)
        push += _change(side.factors, plain[1], _STRIDE - 1 - lag)
        push += _change(earlier.factors, previous[1], lag)
    factors = _shifted(plain[1], push, positive=rule.floor > -np.inf)
    return replace(side, factors=np.maximum(factors, rule.floor, out=factors))


def extrapolated(plain: Values, previous: Values, momentum: Values) -> Values:
    """Nesterov's push, of positive values."""
    return _shifted(plain, _change(previous, plain, momentum), positive=True)


def _change(before: Values, after: Values, multiple: Values) -> Values:
    change = after - before
    change *= multiple
    return change


def _shifted(values: Values, push: Values, *, positive: bool) -> Values:
    """values + push, in the memory of `push`."""
    if positive:
        # A fall of the share t becomes a division by 1 + t, which cannot cross zero.
        push *= values / (values - np.minimum(push, 0))
    push += values
    return push
