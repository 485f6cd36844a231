"""The noise variance of an entry: a number for its row times a number for its column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countfactor.solvers.ebmf.observed import COLUMNS, ROWS, Observed

STRUCTURES = ("feature", "shared", "sample", "both")
# Residuals are differences of sums of squares, so rounding hides a smaller share than this.
_RESOLUTION = 1e-10


@dataclass(frozen=True)
class Noise:
    structure: str
    # The least variance of an entry, for each line of `axis`.
    floor: np.ndarray

    @classmethod
    def of(cls, data: Observed, structure: str, min_sd: float) -> Self:
        axis = _main_axis(structure)
        other_gain = np.broadcast_to(data.gain(1 - axis), data.shape[1 - axis])
        squares = data.gain(axis) * data.squares(axis, np.array(other_gain))
        sizes = _averages(squares, data.counts[axis], pooled=structure == "shared")
        sizes[sizes == 0] = sizes.mean()
        return cls(structure, np.maximum(_RESOLUTION * sizes, min_sd**2))

    @property
    def axis(self) -> int:
        """The axis whose numbers are variances. The other's are 1, or multiples if it varies."""
        return _main_axis(self.structure)

    def varies(self, axis: int) -> bool:
        return axis == self.axis or self.structure == "both"

    def least(self, axis: int, other: np.ndarray) -> np.ndarray:
        """The bound on the numbers of `axis`, given those of the other one."""
        return self.floor / other.min() if axis == self.axis else (self.floor / other).max()

    def best(
        self, axis: int, residuals: np.ndarray, counts: np.ndarray, other: np.ndarray
    ) -> np.ndarray:
        averages = _averages(residuals, counts, pooled=self.structure == "shared")
        return np.maximum(averages, self.least(axis, other))


def _main_axis(structure: str) -> int:
    return ROWS if structure == "sample" else COLUMNS


def _averages(totals: np.ndarray, counts: np.ndarray, pooled: bool) -> np.ndarray:
    """Each line's own average, or that of all lines where it is pooled or has no entries."""
    averages = np.full(len(totals), totals.sum() / counts.sum())
    return averages if pooled else np.divide(totals, counts, out=averages, where=counts > 0)
