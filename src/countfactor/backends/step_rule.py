"""How the gradient and curvature of a row become its next value."""

from dataclasses import dataclass

import numpy as np

from countfactor.backends.formula import Values


@dataclass(frozen=True)
class StepRule:
    """Sweeps of coordinate descent on g·Δ + ½ Δᵀ R H R Δ, within bounds on each coordinate.

    Only the first `free` coordinates move, and only the first `penalised` bear the penalty
    l1·l + ½ l2·l². The methods are plain arithmetic, like those of a `Formula`.
    """

    free: int
    penalised: int
    l1: float = 0.0
    l2: float = 0.0
    # Non-negative factors stay above `floor`, and keep at least the share `keep` of their value.
    floor: float = -np.inf
    keep: float = 0.0
    # R² is bounded below by this. Infinity turns the correction off.
    least_correction: float = np.inf
    sweeps: int = 6

    def correction(self, gradient: Values, pull: Values) -> Values:
        """The diagonal of R, given pull = H l.

        Newton's method on -x log η can only double η, and overshoots downwards. With
        R² = 1 + g / Hl it is exact for one Poisson coordinate, and R → 1 at the optimum.
        """
        usable = (pull > 0) & (self.least_correction < np.inf)
        squared = np.minimum(np.maximum(1 + gradient / pull, self.least_correction), 1e12)
        return np.sqrt(np.where(usable, squared, 1.0))

    def lowest(self, current: Values) -> Values:
        # Signed factors have the floor -∞, which the sum carries through.
        return np.maximum(self.keep * current + np.minimum(self.floor, 0.0), self.floor)

    def inverse(self, curvature: Values) -> Values:
        return np.where(curvature > _least(curvature), 1 / curvature, 0.0)

    def settled(self, current: Values, move: Values, gradient: Values, curvature: Values) -> Values:
        """The new value. Without curvature, a loss that rises sends it straight to the floor."""
        falls = (curvature <= _least(curvature)) & (gradient > 0) & (self.floor > -np.inf)
        return np.where(falls, self.floor, np.maximum(current + move, self.lowest(current)))


def _least(values: Values) -> float:
    return float(np.finfo(values.dtype).tiny) ** 0.8
