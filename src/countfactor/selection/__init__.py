"""Choosing among models, ranks and transformations by their scores on held-out data."""
