"""Saves trees of values, fitted estimators among them, as versioned HDF5 without pickle."""

from countfactor.storage.container import read_tree, write_tree

__all__ = ["read_tree", "write_tree"]
