"""Sums and ratios in logarithms."""

from typing import Any

import numpy as np

LOG_SQRT_2PI = 0.5 * float(np.log(2 * np.pi))


def exp_or_zero(exponent: Any) -> Any:
    """exp(exponent), but exactly 0 where it would be subnormal or the exponent is NaN."""
    return np.where(exponent > -700.0, np.exp(np.maximum(exponent, -700.0)), 0.0)


def log_ratio(top: Any, bottom: Any, difference: Any) -> Any:
    """log(top/bottom), accurate near 1 because `difference` is top − bottom before rounding."""
    ratio = top / bottom
    lost = difference / bottom - (ratio - 1.0)
    return np.log(ratio) + np.where(np.abs(ratio - 1.0) < 0.01, lost, 0.0)


def mix(first: Any, second: Any) -> tuple[Any, Any, Any]:
    """log(exp(first) + exp(second)), and each term's share of that sum."""
    smaller = exp_or_zero(-np.abs(first - second))
    major = 1.0 / (1.0 + smaller)
    minor = smaller * major
    return (
        np.maximum(first, second) + np.log(1.0 + smaller),
        np.where(first >= second, major, minor),
        np.where(first >= second, minor, major),
    )
