"""Builds a `Matrix` from whichever container the user holds."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix
from countfactor.data.memory_limit import BYTES_PER_ENTRY, block_entries, limit_in_bytes
from countfactor.data.on_disk import is_on_disk, row_runs
from countfactor.data.pieces import BLOCK_ENTRIES, blocks, pieces, row_major
from countfactor.data.runner import Runner
from countfactor.data.scratch import ScratchRunner, read_ahead
from countfactor.data.validation import Places, numeric

MOST_LINES, _RECHUNKED_ROWS = 500_000_000, 10_000


def as_matrix(
    X: Any,
    *,
    weights: Any = None,
    signed: bool = False,
    memory_limit: Any = None,
    bytes_per_entry: int = BYTES_PER_ENTRY,
) -> Matrix:
    """Validate X, keeping its names. NaN in X and zeros in `weights` are missing entries.

    X is an array, sparse matrix, DataFrame or AnnData; a path; an HDF5, Zarr or AnnData matrix
    on disk; or a Dask array. Negative values need `signed`. The blocks of a matrix that is on
    disk, or that at `bytes_per_entry` would pass a given `memory_limit`, go to a scratch file.
    """
    if isinstance(X, Matrix):
        if weights is not None:
            raise ValueError("weights cannot be added to a matrix that is already in blocks.")
        return X
    values, places = _unwrap(X)
    values, size = _checked_array(values), block_entries(memory_limit)
    if max(values.shape) > MOST_LINES:
        raise ValueError(f"X has the shape {values.shape}; the limit is {MOST_LINES:,} each way.")
    if weights is not None:
        weights = _unwrap(weights)[0]
        if np.shape(weights) != values.shape:
            raise ValueError(
                f"weights must have the shape of X, {values.shape}, not {np.shape(weights)}."
            )
        weights = row_major(_checked_array(weights))
    if _is_dask(values) and "distributed" in sys.modules:
        from countfactor.data.cluster import active_client, cluster_matrix

        if client := active_client():
            return cluster_matrix(client, values, weights, places, size, signed=signed)
    limit = None if memory_limit is None else limit_in_bytes(memory_limit)
    if is_on_disk(values):
        runner: Runner = ScratchRunner(limit)
        runs = read_ahead(_streamed(values, weights, places, size, signed))
    else:
        stored = values.nnz if sparse.issparse(values) else values.size
        spills = limit is not None and stored * bytes_per_entry > limit
        runner, size = (ScratchRunner(limit), size) if spills else (Runner(), BLOCK_ENTRIES)
        runs = blocks(pieces(values, weights, places, signed=signed, most=size), size)
    keep, kept, rows, start = runner.keeper(), [], [], 0
    for entries in runs:
        kept.append(keep(entries))
        rows.append(np.arange(start, start := start + entries.shape[0]))
    return Matrix(values.shape, kept, rows, runner, places.sample_names, places.feature_names)


def _streamed(X: Any, weights: Any, places: Places, size: int, signed: bool) -> Iterator[Entries]:
    def all_pieces() -> Iterator[Entries]:
        start = 0
        for run in row_runs(X, max(1, size // 2)):
            rows = slice(start, start := start + run.shape[0])
            part = None if weights is None else weights[rows]
            yield from pieces(
                numeric(run), part, places, signed=signed, first_row=rows.start, most=size
            )

    return blocks(all_pieces(), size)


def _is_dask(X: Any) -> bool:
    return is_on_disk(X) and hasattr(X, "rechunk")


def _checked_array(values: Any) -> Any:
    if _is_device_array(values):
        values = values.get()
    if not is_on_disk(values):
        return numeric(values)
    if len(values.shape) != 2 or 0 in values.shape:
        raise ValueError(f"X must have rows and columns, but its shape is {values.shape}.")
    if not _is_dask(values):
        return values
    if np.isnan(values.shape).any():
        raise ValueError("The Dask array's chunk sizes are unknown; call compute_chunk_sizes().")
    heights = tuple(height for height in values.chunks[0] if height)
    if len(values.chunks[1]) > 1 and max(heights) > _RECHUNKED_ROWS:
        return values.rechunk((_RECHUNKED_ROWS, -1))
    return values.rechunk((heights, -1))


def _is_device_array(values: Any) -> bool:
    return type(values).__module__.partition(".")[0] in ("cupy", "cupyx")


def is_anndata(X: Any) -> bool:
    # An AnnData cannot exist before its package is imported, and importing it is slow.
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(X, anndata.AnnData)


def _unwrap(X: Any) -> tuple[Any, Places]:
    if isinstance(X, str | os.PathLike):
        from countfactor.data.readers import matrix_bytes, read

        X = read(X, backed=matrix_bytes(X) is not None)
    if is_anndata(X):
        if X.X is None:
            raise ValueError(f"This AnnData has no .X; its layers are {list(X.layers)}.")
        return X.X, Places(X.obs_names, X.var_names)
    if isinstance(X, pd.DataFrame):
        return _frame_values(X), Places(X.index, X.columns)
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(np.float64), np.nan), Places(None, None)
    return (np.asarray(X) if isinstance(X, np.matrix) else X), Places(None, None)


def _frame_values(frame: pd.DataFrame) -> Any:
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(d, pd.SparseDtype) and d.fill_value == 0 for d in dtypes):
        return frame.sparse.to_coo()
    if all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
        return frame.to_numpy(np.result_type(*dtypes) if dtypes else None)
    values = np.empty(frame.shape)
    for position, (name, column) in enumerate(frame.items()):
        try:
            values[:, position] = column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {name!r} is not numeric ({error}). If it holds names, make it the index."
            ) from None
    return values
