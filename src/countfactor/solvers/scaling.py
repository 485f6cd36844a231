"""Moving each factor's scale between its rows and its columns, which leaves the fit unchanged."""

import numpy as np

from countfactor.solvers.parameters import Parameters


def factor_sums(table: np.ndarray) -> np.ndarray:
    return np.einsum("ik->k", table, dtype=np.float64)


def balanced(parameters: Parameters) -> Parameters:
    """Give each non-negative factor the same mean on the two sides."""
    rows, columns = (factor_sums(t) / len(t) for t in parameters.tables)
    return _rescaled(parameters, np.sqrt(columns / rows))


def least_penalised(parameters: Parameters, l1: float, l2: float) -> Parameters:
    """Minimise l1·Σv + ½·l2·Σv², by bisection on the logarithm of each scale."""
    (a1, a2), (b1, b2) = ((l1 * factor_sums(t), l2 * factor_sums(t * t)) for t in parameters.tables)
    logs = np.zeros(len(a1))
    for step in 32 * 0.5 ** np.arange(40):
        ratio = np.exp(logs)
        logs -= step * np.sign((a1 + a2 * ratio) * ratio - (b1 + b2 / ratio) / ratio)
    return _rescaled(parameters, np.exp(logs))


def _rescaled(parameters: Parameters, ratio: np.ndarray) -> Parameters:
    rows, columns = parameters.tables
    ratio = ratio.astype(rows.dtype)
    return parameters.with_factors(rows * ratio, columns / ratio)
