"""Priors for normal means, one to a file."""
