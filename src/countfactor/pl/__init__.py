"""Matplotlib figures. Each function takes `ax`, draws on it or on a new one, and returns it."""

from countfactor.pl.spectrum import change_means, change_probabilities, scree

__all__ = ["change_means", "change_probabilities", "scree"]
