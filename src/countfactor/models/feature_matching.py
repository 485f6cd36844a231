"""Matching the features of new data to those that a model was fitted on."""

import numpy as np
import pandas as pd

from countfactor.data.matrix import Matrix

LEAST_OVERLAP = 0.1


def text_names(names: pd.Index | None) -> np.ndarray | None:
    """The names as scikit-learn keeps them; only strings count as names."""
    if names is None or not all(isinstance(name, str) for name in names.tolist()):
        return None
    return names.to_numpy(dtype=object, copy=True)


def match_features(
    matrix: Matrix, fitted_names: np.ndarray | None, n_fitted: int, model: str
) -> tuple[Matrix, np.ndarray]:
    """The columns that the model knows, in its order, and their places among its features."""
    names = text_names(matrix.feature_names)
    if names is None or fitted_names is None or np.array_equal(names, fitted_names):
        if matrix.shape[1] != n_fitted:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {model} is expecting {n_fitted} features "
                "as input. Features can be matched by name only if both sides have names."
            )
        return matrix, np.arange(n_fitted)
    new, fitted = pd.Index(names), pd.Index(fitted_names)
    known, present = new.isin(fitted), fitted.isin(new)
    repeated = new[known & new.duplicated()].append(fitted[present & fitted.duplicated()])
    if len(repeated):
        raise ValueError(
            f"Features cannot be matched by name, because these are repeated: "
            f"{_listed(repeated.unique())}. Make the names unique, or use ids."
        )
    if present.sum() < max(1, LEAST_OVERLAP * n_fitted):
        raise ValueError(
            f"Too little overlap: only {present.sum():,} of the model's {n_fitted:,} features are "
            f"in X, and {LEAST_OVERLAP:.0%} are needed. Absent: {_listed(fitted[~present])}. "
            f"X has: {_listed(new)}."
        )
    columns = np.flatnonzero(known)[new[known].get_indexer(fitted[present])]
    return matrix.take_columns(columns), np.flatnonzero(present)


def _listed(names: pd.Index, most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
