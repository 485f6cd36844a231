"""A spike at the mode and a normal slab."""

from dataclasses import dataclass

from countfactor.priors.normal_means.normal import Normal
from countfactor.priors.registry import register


@register
@dataclass(frozen=True, eq=False, kw_only=True)
class PointNormal(Normal):
    """(1 − weight)·δ(mode) + weight·N(mode, scale²)."""

    name = "point_normal"

    weight: float | None = None
