"""Removing the factors that the ELBO is better without."""

import math
from dataclasses import replace

import numpy as np

from countfactor.data.spread import summed, totals
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.state import Fit
from countfactor.solvers.ebmf.trial import passing

# A factor is worth a trial unless what it alone explains is this many times its divergence.
_CLEARLY_NEEDED = 2.0
# After this many failed trials, the other factors must pay without a refit.
_REFITS = 3


def without_dead(backfit: Backfit, fit: Fit) -> Fit:
    """Drop the factors that are exactly zero, which can only have cost something."""
    alive = [k for k, is_alive in enumerate(fit.alive()) if is_alive or fit.is_pinned(k)]
    if len(alive) == fit.rank:
        return fit
    smaller = backfit.evaluated(fit.take(alive).halves)
    return replace(smaller, objective=max(smaller.objective, fit.objective))


def with_one_fewer(backfit: Backfit, fit: Fit, margin: float) -> Fit | None:
    """None if each is worth `margin`. The others are refitted, so a split factor is rejoined."""
    goal = fit.objective - margin
    for failures, k in enumerate(_suspects(backfit, fit, margin)):
        rest = fit.take([other for other in range(fit.rank) if other != k])
        if failures < _REFITS:
            found = passing(backfit.advance, rest, goal)
        else:
            found = backfit.evaluated(rest.halves, refit_noise=True)
        if found and found.objective >= goal:
            return found
    return None


def _suspects(backfit: Backfit, fit: Fit, margin: float) -> list[int]:
    """Factors by what the others could not take over from them, against their divergence."""
    sizes, shares = [], []
    for axis, half in enumerate(fit.halves):
        gram = summed(np.matmul, half.means * (backfit.data.gain(axis) / half.noise), half.means.T)
        size = np.diag(gram)
        norms = np.sqrt(np.where(size > 0, size, 1.0))
        correlation = gram / np.outer(norms, norms) + 1e-9 * np.eye(fit.rank)
        sizes.append(size)
        shares.append(1 / np.diag(np.linalg.inv(correlation)))
    observed = backfit.data.total_weight / math.prod(backfit.data.shape)
    unique = 0.5 * observed * sizes[0] * sizes[1] * np.minimum(*shares)
    costs = np.sum([totals(*(vector.kl for vector in half.vectors)) for half in fit.halves], axis=0)
    ratios = unique / (costs + margin)
    order = np.argsort(ratios, kind="stable")
    return [int(k) for k in order if ratios[k] < _CLEARLY_NEEDED and not fit.is_pinned(k)]
