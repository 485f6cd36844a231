"""The noise variance of an entry: a number for its row times a number for its column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countfactor.data.spread import PerRow, largest, rowwise, totals
from countfactor.solvers.ebmf.observed import COLUMNS, ROWS, Observed

STRUCTURES = ("feature", "shared", "sample", "both")
# Residuals are differences of sums of squares, so rounding hides a smaller share than this.
_RESOLUTION = 1e-10


@dataclass(frozen=True)
class Noise:
    structure: str
    # The least variance of an entry, for each line of `axis`.
    floor: PerRow

    @classmethod
    def of(cls, data: Observed, structure: str, min_sd: float) -> Self:
        axis = _main_axis(structure)
        squares = data.gain(axis) * data.squares(axis, data.gain(1 - axis) * data.ones(1 - axis))
        sizes = _averages(squares, data.counts[axis], pooled=structure == "shared")
        sizes[sizes == 0] = sizes.mean()
        return cls(structure, np.maximum(_RESOLUTION * sizes, min_sd**2))

    @property
    def axis(self) -> int:
        """The axis whose numbers are variances. The other's are 1, or multiples if it varies."""
        return _main_axis(self.structure)

    def varies(self, axis: int) -> bool:
        return axis == self.axis or self.structure == "both"

    def least(self, axis: int, other: PerRow) -> PerRow | float:
        """The bound on the numbers of `axis`, given those of the other one."""
        if self.structure != "both":
            return self.floor
        return self.floor / -largest(-other) if axis == self.axis else largest(self.floor / other)

    def best(self, axis: int, residuals: PerRow, counts: PerRow, other: PerRow) -> PerRow:
        averages = _averages(residuals, counts, pooled=self.structure == "shared")
        return np.maximum(averages, self.least(axis, other))


def _main_axis(structure: str) -> int:
    return ROWS if structure == "sample" else COLUMNS


def _averages(sums: PerRow, counts: PerRow, pooled: bool) -> PerRow:
    """Each line's own average, or that of all lines where it is pooled or has no entries."""
    total, count = totals(rowwise(np.sum, sums), rowwise(np.sum, counts))
    return rowwise(_ratios, sums, counts, total / count, (counts > 0) & (not pooled))


def _ratios(sums: np.ndarray, counts: np.ndarray, usual: float, own: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(len(sums), usual), where=own)
