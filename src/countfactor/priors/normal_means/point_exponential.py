"""A spike at the mode and an exponential slab above it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countfactor.priors.fitting.spike_slab import Slab
from countfactor.priors.normal_means.slab import ScaledSlab, positive_tails
from countfactor.priors.registry import register
from countfactor.priors.special.truncated_normal import truncated


def exponential_slab(x: Any, s: Any, scale: Any) -> Slab:
    """m = exp(k²/2 − kz)·Φ(z − k)/scale, with z = x/s and k = s/scale.

    θ/s | x is N(z − k, 1) restricted to positive values.
    """
    z, k = x / s, s * (1.0 / scale)
    tail = truncated(z - k)
    exponent = np.where(z < k, -0.5 * z * z, k * (0.5 * k - z))
    return Slab(
        exponent + tail.log_mass - np.log(scale),
        s * tail.mean,
        s * s * tail.variance,
        (k * tail.mean - 1.0,),
        (k * (k * tail.variance - tail.mean),),
    )


@register
@dataclass(frozen=True, eq=False, kw_only=True)
class PointExponential(ScaledSlab):
    """(1 − weight)·δ(mode) + weight·(mode + an exponential whose mean is `scale`)."""

    name = "point_exponential"
    centred_support = (0.0, np.inf)
    slab = exponential_slab
    slab_tails = positive_tails
    unit_moments = (1.0, 2.0)

    weight: float | None = None
