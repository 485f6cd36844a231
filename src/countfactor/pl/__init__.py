"""Matplotlib figures. Each function takes `ax`, draws on it or on a new one, and returns it."""

from countfactor.pl.comparison import held_out
from countfactor.pl.features import marker_heatmap, top_features, volcano
from countfactor.pl.fits import convergence, factor_agreement, fitted_against
from countfactor.pl.memberships import structure
from countfactor.pl.spectrum import change_means, change_probabilities, scree

__all__ = [
    "change_means",
    "change_probabilities",
    "convergence",
    "factor_agreement",
    "fitted_against",
    "held_out",
    "marker_heatmap",
    "scree",
    "structure",
    "top_features",
    "volcano",
]
