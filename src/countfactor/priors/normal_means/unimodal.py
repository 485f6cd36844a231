"""Any density with one peak, as a mixture of uniforms that end at the mode (Stephens 2017)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countfactor.priors.normal_means.grid import NormalMeansMixture, widths
from countfactor.priors.normal_means.uniform import under_uniform
from countfactor.priors.posterior import Moments
from countfactor.priors.registry import register

# A uniform has a sharp edge, so its grid is finer than a normal's.
WIDTH_RATIO = 2 ** (1 / 8)


@register
@dataclass(frozen=True, eq=False, kw_only=True)
class Unimodal(NormalMeansMixture):
    """Σₖ weights[k]·Uniform(between mode and mode + grid[k]); the grid has either sign."""

    name = "unimodal"

    def _default_grid(self, x: np.ndarray, s: np.ndarray) -> np.ndarray:
        return np.append(-widths(-x, s, WIDTH_RATIO)[:0:-1], widths(x, s, WIDTH_RATIO))

    def _component(self, point: Any, x: np.ndarray, s: np.ndarray) -> Moments:
        return under_uniform(x, s, min(point, 0.0), max(point, 0.0))

    def _component_moments(self, grid: np.ndarray) -> tuple[Any, Any]:
        return grid / 2, grid**2 / 12

    def _component_tails(self, point: float, x: np.ndarray, s: np.ndarray) -> tuple[Any, Any]:
        return float(point < 0), float(point > 0)
