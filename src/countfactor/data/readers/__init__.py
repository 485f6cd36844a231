"""Reads the files that counts come in, each into an AnnData of samples × features."""

from countfactor.data.readers.dispatch import matrix_bytes, read, require_counts

__all__ = ["matrix_bytes", "read", "require_counts"]
