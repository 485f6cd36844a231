"""Checks of the vectors that users pass to `ebnm` and `ebpm`."""

import numpy as np
from numpy.typing import ArrayLike


def read_pair(name: str, values: ArrayLike, s: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The observations and their `s` as float64 vectors of one length."""
    values, s = np.atleast_1d(_numbers(name, values)), _numbers("s", s)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"{name} must be a non-empty vector, but has shape {values.shape}.")
    if s.shape not in ((), (1,), values.shape):
        raise ValueError(
            f"s must be one number or one for each of the {values.size} values of {name}, "
            f"but has shape {s.shape}."
        )
    return values, np.broadcast_to(s, values.shape)


def require(name: str, values: np.ndarray, allowed: np.ndarray, requirement: str) -> None:
    if not allowed.all():
        at = int(np.argmin(allowed))
        raise ValueError(f"{name}[{at}] is {values[at]:g}, but {requirement}.")


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    if np.iscomplexobj(values):
        raise ValueError(f"{name} must hold real numbers, not complex ones.")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}.") from None
