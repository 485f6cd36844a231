"""Priors for Poisson means, one to a file."""
