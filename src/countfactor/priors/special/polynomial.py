"""Horner's rule."""

from collections.abc import Sequence
from typing import Any


def polynomial(coefficients: Sequence[float], at: Any) -> Any:
    """Σ coefficients[k]·atᵏ."""
    value: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * at + coefficient
    return value
