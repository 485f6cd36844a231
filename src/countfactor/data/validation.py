"""Checks of the values in a matrix, with errors that name the place."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from countfactor.data.entries import Entries

# Eighth powers of counts, and squares of signed values, must stay inside the range of a float64.
LARGEST_COUNT, LARGEST_SIGNED = 1e30, 1e100


@dataclass(frozen=True)
class Places:
    """Describes a position in the user's terms."""

    sample_names: pd.Index | None
    feature_names: pd.Index | None

    def __call__(self, row: int, column: int) -> str:
        return f"{_named('row', row, self.sample_names)}, " + _named(
            "column", column, self.feature_names
        )


def _named(axis: str, position: int, names: pd.Index | None) -> str:
    return f"{axis} {position}" + ("" if names is None else f" ({str(names[position])!r})")


def numeric(values: Any) -> Any:
    """A two-dimensional NumPy or SciPy array of numbers, with at least one row and column."""
    if sparse.issparse(values) and values.format in ("csr", "csc"):
        # An index out of range would make the kernels read outside their arrays.
        limit = values.shape[-1 if values.format == "csr" else 0]
        indices = values.indices[: values.indptr[-1]]
        if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
            raise ValueError(f"The sparse matrix has an index outside its shape, {values.shape}.")
    return check_array(values, accept_sparse=True, ensure_all_finite=False, input_name="X")


def check_values(entries: Entries, first_row: int, places: Places, *, signed: bool) -> None:
    def refuse(wrong: np.ndarray, problem: str, advice: str) -> None:
        at = int(np.argmax(wrong))
        row = int(np.searchsorted(entries.indptr, at, side="right")) - 1
        place = places(first_row + row, int(entries.indices[at]))
        raise ValueError(f"{problem}: {entries.values[at]:g} at {place}. {advice}")

    values = entries.values
    lowest, highest = float(values.min(initial=0)), float(values.max(initial=0))
    if np.isinf(lowest) or np.isinf(highest):
        refuse(np.isinf(values), "Infinite values in data", "Mark a missing entry with NaN.")
    if lowest < 0 and not signed:
        advice = "Counts cannot be negative; were they centred or scaled?"
        refuse(values < 0, "Negative values in data", advice)
    largest = LARGEST_SIGNED if signed else LARGEST_COUNT
    if max(highest, -lowest) > largest:
        advice = f"The limit is {largest:g}; rescale the matrix."
        refuse(np.abs(values) > largest, "Values too large", advice)


def check_weights(weights: np.ndarray, first_row: int, places: Places) -> None:
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"weights must be finite and non-negative, but hold {weights[row, column]:g} at "
            f"{places(first_row + int(row), int(column))}."
        )
