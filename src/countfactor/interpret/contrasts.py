"""Log fold changes between a feature's levels, with their standard errors."""

import numpy as np
from scipy.special import exprel

from countfactor.interpret.regression import Levels


def fold_changes(
    levels: Levels, factor: int, rivals: np.ndarray, power: float, variance_gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's log fold change of a factor over the closest of the levels `rivals`.

    z compares rates raised to `power`. On the log scale a rate near zero is so uncertain that the
    clearest markers would seem the most doubtful. The standard error is the change over z, and z
    is that of the rival which is hardest to tell from the factor.
    """
    covariance = levels.covariance
    changes = levels.log_rates[:, [factor]] - levels.log_rates[:, rivals]
    ratio = np.exp(power * changes)
    variances = (
        ratio**2 * covariance[:, [factor], [factor]]
        - 2 * ratio * covariance[:, factor, rivals]
        + covariance[:, rivals, rivals]
    )
    errors = np.sqrt(np.maximum(variances, 1e-20) * variance_gains) / exprel(power * changes)
    sizes, features = np.abs(changes), np.arange(len(changes))
    closest = sizes.argmin(axis=1)
    widths = errors * (sizes[features, closest, None] + 1e-300) / (sizes + 1e-300)
    return changes[features, closest], widths.max(axis=1)
