"""Checks that what a file declares can be held, and puts its parts together as an AnnData."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import psutil
from anndata import AnnData
from scipy import sparse

# A short Python string and its place in an index.
_BYTES_PER_NAME = 80


def require_memory(shape: tuple[int, ...], matrix_bytes: int, advice: str = "") -> None:
    needed = matrix_bytes + _BYTES_PER_NAME * sum(map(int, shape))
    total = psutil.virtual_memory().total
    if needed > total:
        raise ValueError(
            f"it declares a {dimensions(shape)} matrix that needs {needed / 1e9:,.1f} GB, and this "
            f"computer has {total / 1e9:,.1f} GB of memory. {advice}".strip()
        )


def dimensions(shape: Iterable[int]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


def checked_csr(X: Any) -> sparse.csr_matrix:
    """CSR with sorted indices, from a sparse matrix whose index arrays may be damaged."""
    if hasattr(X, "check_format"):
        try:
            X.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"its sparse matrix is damaged ({error}).") from None
    # scanpy takes sparse matrices everywhere, and sparse arrays only in places.
    csr = sparse.csr_matrix(X)
    csr.sort_indices()
    return csr


def named(names: Iterable[object]) -> pd.DataFrame:
    """The annotations of an axis that has only names."""
    return pd.DataFrame(index=pd.Index([str(name) for name in names], dtype=object))


def assemble(X: Any, obs: pd.DataFrame | None, var: pd.DataFrame | None, **rest: Any) -> AnnData:
    for length, frame, axis in zip(X.shape, (obs, var), ("sample", "feature"), strict=True):
        if frame is not None and len(frame) != length:
            raise ValueError(
                f"the matrix is {dimensions(X.shape)}, but there are {len(frame):,} {axis} names."
            )
    return AnnData(X, obs=obs, var=var, **rest)
