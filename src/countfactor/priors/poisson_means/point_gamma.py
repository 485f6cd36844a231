"""A spike at zero and a gamma slab."""

from dataclasses import dataclass

from countfactor.priors.poisson_means.gamma import Gamma
from countfactor.priors.registry import register


@register
@dataclass(frozen=True, eq=False, kw_only=True)
class PointGamma(Gamma):
    """(1 − weight)·δ(0) + weight·Gamma(shape, rate = shape/mean).

    Only an exact zero can come from the spike, so without one the weight is 1.
    """

    name = "point_gamma"

    weight: float | None = None
