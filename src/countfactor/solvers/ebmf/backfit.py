"""Coordinate ascent on the ELBO, with extrapolation.

ELBO = −½ Σ w·[log 2πσ² + E(y − η)²/σ²] − Σ KL. With F fixed, each column of L is a normal means
problem. All of L is updated before any of F, so one product with the data serves every factor.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from countfactor.data.spread import PerRow, RowStore, rowwise, totals
from countfactor.solvers.driver import Pace
from countfactor.solvers.ebmf import leaps
from countfactor.solvers.ebmf.coupling import Coupling, normal_means, overlap
from countfactor.solvers.ebmf.noise import Noise
from countfactor.solvers.ebmf.observed import ROWS, Observed
from countfactor.solvers.ebmf.state import Fit, Half, Halves, Vector, replaced

# Sweeps crawl where the data leave the priors little say. Newton steps then repay their cost, and
# they stay stable with a momentum that is this many times nearer to 1.
_STRONG_SIGNAL, _MANY_SWEEPS, _BOLDNESS = 10.0, 50, 25.0


@dataclass(frozen=True)
class Backfit:
    data: Observed
    noise: Noise

    def spread(self, fit: Fit) -> tuple[Self, Fit]:
        """This solver and a fit of it, with the rows' arrays beside the blocks."""
        store, axis = RowStore(self.data.values), self.noise.axis
        data = replace(self.data, row_gain=store.put(self.data.row_gain), store=store)
        noise = replace(self.noise, floor=data.placed(axis, self.noise.floor))
        halves = replaced(fit.halves, ROWS, fit.halves[ROWS].moved(store.put))
        return type(self)(data, noise), Fit(halves, fit.objective, data.placed(axis, fit.residuals))

    def empty(self) -> Fit:
        """No factors, and all of the data taken for noise."""
        return self.evaluated(tuple(Half((), np.ones(lines)) for lines in self.data.shape), True)

    def started(self, guess: Fit) -> Fit:
        """Turn points into posteriors. A side that was guessed to be zero needs a second sweep."""
        fit = self.sweep(guess.halves)
        return fit if np.isfinite(fit.objective) else self.sweep(fit.halves)

    def advance(self, fit: Fit, pace: Pace, settled: Fit | None = None) -> Fit:
        """Push the means on and sweep. The factors of `settled` come first and stay as they are."""
        halves, first = fit.halves, settled.rank if settled else 0
        anchors = None
        if pace.momentum and fit.previous:
            momentum = pace.momentum
            crawls = fit.signal > _STRONG_SIGNAL or fit.sweeps >= _MANY_SWEEPS
            if crawls and not settled and leaps.affordable(self.data, fit.rank):
                anchors, momentum = halves, 1 - (1 - momentum) / _BOLDNESS
            pairs = zip(halves, fit.previous, strict=True)
            halves = tuple(_pushed(*pair, momentum, first) for pair in pairs)
        swept = self.sweep(halves, settled, anchors)
        return replace(swept, previous=fit.halves, sweeps=fit.sweeps + 1)

    def sweep(
        self, halves: Halves, settled: Fit | None = None, anchors: Halves | None = None
    ) -> Fit:
        """With `anchors`, each side's update begins with a Newton step from those posteriors."""
        last, first = self.noise.axis, settled.rank if settled else 0
        visited = partial(visit, self.data, anchors=anchors)
        if self.noise.varies(1 - last) and not settled:
            halves, explained = visited(halves, 1 - last)
            residuals = self._squares(halves, 1 - last) - explained
            halves = self._with_best_noise(halves, 1 - last, residuals)
        else:
            vectors = halves[1 - last].vectors
            free = (k for k in range(first, len(vectors)) if not vectors[k].is_given)
            halves, _ = visited(halves, 1 - last, next(free, len(vectors)))
        halves, explained = visited(halves, last, first)
        before = settled.residuals if settled else self._squares(halves, last)
        residuals = before - explained
        return self._scored(self._with_best_noise(halves, last, residuals), residuals, explained)

    def with_noise_for(self, guess: Fit, settled: Fit) -> Fit:
        """Take what new factors explain out of the noise, which would else shrink them away."""
        last = self.noise.axis
        explained = visit(self.data, guess.halves, last, settled.rank, update=False)[1]
        return Fit(self._with_best_noise(guess.halves, last, settled.residuals - explained))

    def evaluated(self, halves: Halves, refit_noise: bool = False) -> Fit:
        last = self.noise.axis
        residuals = self._squares(halves, last) - visit(self.data, halves, last, update=False)[1]
        if refit_noise:
            halves = self._with_best_noise(halves, last, residuals)
        return self._scored(halves, residuals)

    def _scored(self, halves: Halves, residuals: PerRow, explained: PerRow = 0.0) -> Fit:
        terms = [c * np.log(half.noise) for c, half in zip(self.data.counts, halves, strict=True)]
        terms += [s / halves[self.noise.axis].noise for s in (np.maximum(residuals, 0), explained)]
        shares = (vector.kl for half in halves for vector in half.vectors)
        rows, columns, squares, signal, *kls = totals(*(rowwise(np.sum, t) for t in terms), *shares)
        deviance = self.data.total_weight * np.log(2 * np.pi) + (rows + columns) + squares
        elbo = -0.5 * deviance - sum(kls)
        objective = float(elbo) if np.isfinite(elbo) else -np.inf
        return Fit(halves, objective, residuals, signal=float(signal) / self.data.total_weight)

    def _with_best_noise(self, halves: Halves, axis: int, residuals: PerRow) -> Halves:
        noise = self.noise.best(axis, residuals, self.data.counts[axis], halves[1 - axis].noise)
        return replaced(halves, axis, replace(halves[axis], noise=noise))

    def _squares(self, halves: Halves, axis: int) -> PerRow:
        if not self.noise.varies(1 - axis):
            return self._constant_squares
        return self._squares_given(axis, halves[1 - axis].noise)

    @cached_property
    def _constant_squares(self) -> PerRow:
        axis = self.noise.axis
        return self._squares_given(axis, self.data.ones(1 - axis))

    def _squares_given(self, axis: int, other_noise: PerRow) -> PerRow:
        data = self.data
        return data.gain(axis) * data.squares(axis, data.gain(1 - axis) / other_noise)


def visit(
    data: Observed,
    halves: Halves,
    axis: int,
    first: int = 0,
    *,
    update: bool = True,
    anchors: Halves | None = None,
) -> tuple[Halves, PerRow]:
    """Update one side's factors from the last back to `first`.

    Also returns how much of each line's expected squared residual those factors remove.
    """
    own, gram = halves[axis], None
    first = 0 if anchors else first
    coupling = Coupling(data, axis, halves[1 - axis], first)
    vectors, means, targets = [*own.vectors], own.means, coupling.targets()
    precision, explained = data.gain(axis) / own.noise, 0.0
    if anchors:
        gram = coupling.gram()
        means = leaps.leapt_means(anchors[axis], gram, targets, precision)
    for k in reversed(range(first, len(vectors))):
        strip, curvature = coupling.strip(k) if gram is None else (gram[k, :k], gram[k, k])
        # The factors after k have been taken off already, at their new values.
        target = targets[k - first]
        if first:
            target = target - rowwise(overlap, strip[:first], means[:first])
        if update and not _waits(vectors[k], coupling.other.vectors[k]):
            alone = target - rowwise(overlap, strip[first:], means[first:k])
            evidence = rowwise(normal_means, alone, curvature, precision, results=2)
            vectors[k] = vectors[k].refitted(*evidence)
        targets = rowwise(_less_product, targets[: k - first], strip[first:], vectors[k].mean)
        explained += 2 * vectors[k].mean * target - vectors[k].second_moment * curvature
    return replaced(halves, axis, Half(tuple(vectors), own.noise)), data.gain(axis) * explained


def _less_product(targets: np.ndarray, strip: np.ndarray, mean: np.ndarray) -> np.ndarray:
    product = strip * mean
    return np.subtract(targets, product, out=product)


def _waits(own: Vector, other: Vector) -> bool:
    return own.is_given or (other.is_guess and other.is_zero)


def _pushed(half: Half, previous: Half, momentum: float, first: int) -> Half:
    vectors = [*half.vectors]
    for k in range(first, len(vectors)):
        vector = vectors[k]
        if not vector.is_given:
            mean = vector.mean + momentum * (vector.mean - previous.vectors[k].mean)
            vectors[k] = replace(vector, mean=rowwise(np.clip, mean, *vector.prior.support))
    return Half(tuple(vectors), half.noise)
