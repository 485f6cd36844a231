"""Builds a `Matrix` from whichever container the user holds."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from countfactor.data.matrix import Matrix
from countfactor.data.pieces import blocks, pieces
from countfactor.data.runner import Runner
from countfactor.data.validation import Places


def as_matrix(X: Any, *, weights: Any = None, signed: bool = False) -> Matrix:
    """Validate X, an array, sparse matrix, DataFrame or AnnData, keeping its names.

    NaN in X and zeros in `weights` are missing entries. Negative values need `signed`.
    """
    if isinstance(X, Matrix):
        if weights is not None:
            raise ValueError("weights cannot be added to a matrix that is already in blocks.")
        return X
    values, places = _unwrap(X)
    values = _numeric(values)
    if weights is not None:
        weights = _unwrap(weights)[0]
        if np.shape(weights) != values.shape:
            raise ValueError(
                f"weights must have the shape of X, {values.shape}, not {np.shape(weights)}."
            )
        weights = _numeric(weights)
    runner, kept, rows, start = Runner(), [], [], 0
    for entries in blocks(pieces(values, weights, places, signed=signed)):
        kept.append(runner.keep(entries))
        rows.append(np.arange(start, start := start + entries.shape[0]))
    return Matrix(values.shape, kept, rows, runner, places.sample_names, places.feature_names)


def is_anndata(X: Any) -> bool:
    # An AnnData cannot exist before its package is imported, and importing it is slow.
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(X, anndata.AnnData)


def _unwrap(X: Any) -> tuple[Any, Places]:
    if is_anndata(X):
        if X.X is None:
            raise ValueError(f"This AnnData has no .X; its layers are {list(X.layers)}.")
        return X.X, Places(X.obs_names, X.var_names)
    if isinstance(X, pd.DataFrame):
        return _frame_values(X), Places(X.index, X.columns)
    if isinstance(X, np.ma.MaskedArray):
        return X.astype(np.float64).filled(np.nan), Places(None, None)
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


def _numeric(values: Any) -> Any:
    if sparse.issparse(values) and values.format in ("csr", "csc"):
        # An index out of range would make the kernels read outside their arrays.
        limit = values.shape[-1 if values.format == "csr" else 0]
        indices = values.indices[: values.indptr[-1]]
        if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
            raise ValueError(f"The sparse matrix has an index outside its shape, {values.shape}.")
    return check_array(values, accept_sparse=True, ensure_all_finite=False, input_name="X")
