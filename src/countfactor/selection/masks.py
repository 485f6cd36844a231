"""Which entries are held out: a function of the seed and the position, and of nothing else."""

import math
from dataclasses import dataclass

import numpy as np


def uniforms(seed: int, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each pair, whatever other pairs are asked for with it."""
    by_row = _mixed(rows.astype(np.uint64) + np.uint64(seed))
    return (_mixed(by_row + positions.astype(np.uint64)) >> np.uint64(11)) * 2.0**-53


def _mixed(counters: np.ndarray) -> np.ndarray:
    """The output of SplitMix64 (Steele, Lea and Flood, 2014) after so many steps."""
    bits = counters * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))


@dataclass(frozen=True)
class Mask:
    """Cuts each row into stretches of 1 / `share` entries, and takes one entry from each.

    Masks that differ only in `fold`, up to ⌊1 / share⌋ of them, have no entry in common.
    """

    share: float
    seed: int
    fold: int = 0

    def places(self, rows: np.ndarray, width: int) -> np.ndarray:
        """The sorted positions of the masked entries in these rows, laid end to end."""
        draws = uniforms(self.seed, rows[:, None], np.arange(math.ceil(width * self.share) + 2))
        phases, draws = draws[:, :1], draws[:, 1:]
        edges = np.floor((np.arange(draws.shape[1] + 1) - phases) / self.share).astype(np.int64)
        lengths = np.maximum(np.diff(edges), 1)
        columns = edges[:, :-1] + ((draws * lengths).astype(np.int64) + self.fold) % lengths
        inside = (columns >= 0) & (columns < width)
        return (columns + width * np.arange(len(rows), dtype=np.int64)[:, None])[inside]
