"""Reads a rank from the change points of a spectrum less that of noise."""

import numpy as np

from countfactor.spectrum.barry_hartigan import ChangePoints, change_points

# Probabilities this close are tied: a strong signal makes every earlier change all but certain.
_TIE = 2e-3


def flat_spike_rank(excess: np.ndarray, rng: np.random.Generator) -> tuple[int, ChangePoints]:
    """The last most probable change before the probabilities first go flat."""
    changes = change_points(excess, rng, p0=0.9)
    probability = changes.probability
    steps = np.abs(np.diff(probability))
    spikes = np.flatnonzero(steps > np.quantile(steps, 0.75))
    run = 10 if len(excess) > 20 else 5
    flat_after = spikes[np.diff(spikes, append=len(steps)) > run]
    if len(flat_after):
        probability = probability[: flat_after[0] + run + 1]
    rank = _maximisers(probability)[-1] + 1
    if rank == 1 and len(flat_after) and flat_after[0] > 0:
        # One dominant eigenvalue, with smaller changes still to come.
        rank = _maximisers(probability[1:])[-1] + 2
    return int(rank), changes


def double_posterior_rank(excess: np.ndarray, rng: np.random.Generator) -> tuple[int, ChangePoints]:
    """The most probable change in the change probabilities, if it is a likely change itself."""
    changes = change_points(excess, rng, p0=0.1)
    probability = changes.probability
    second = _maximisers(change_points(probability, rng, p0=0.1).probability)
    likely = second[probability[second] > 0.9 * probability.max()]
    return int((likely if len(likely) else _maximisers(probability))[-1]) + 1, changes


def _maximisers(probability: np.ndarray) -> np.ndarray:
    return np.flatnonzero(probability >= probability.max() - _TIE)
