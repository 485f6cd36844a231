"""What bounds a prior's parameters, in a form that adds over runs of observations."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Extent:
    count: int
    x_total: float
    s_total: float
    largest_size: float
    least_s: float

    @classmethod
    def of(cls, x: np.ndarray, s: np.ndarray) -> Self:
        size = max(x.max(initial=0), -x.min(initial=0))
        return cls(x.size, x.sum(), s.sum(), size, s.min(initial=np.inf))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.count + other.count,
            self.x_total + other.x_total,
            self.s_total + other.s_total,
            max(self.largest_size, other.largest_size),
            min(self.least_s, other.least_s),
        )
