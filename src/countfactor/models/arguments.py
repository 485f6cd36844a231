"""Checks of the arguments that refer to a model's factors, rows or columns."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Start(NamedTuple):
    """Copies of a user's start, as n × k and p × k tables."""

    rows: np.ndarray
    columns: np.ndarray


def checked_start(init: Any, shape: tuple[int, int], rank: Any) -> Start:
    try:
        embedding, components = (np.array(table, dtype=np.float64) for table in init)
    except (TypeError, ValueError):
        raise ValueError("init must be a pair of arrays, (embedding, components).") from None
    for name, table, wanted in (
        ("embedding", embedding, (shape[0], rank)),
        ("components", components, (rank, shape[1])),
    ):
        if table.shape != wanted:
            raise ValueError(f"init: the {name} must have shape {wanted}, not {table.shape}.")
        refuse_in_start(name, table, ~np.isfinite(table), "finite")
    return Start(embedding, components.T)


def require_non_negative(start: Start) -> None:
    for name, table in (("embedding", start.rows), ("components", start.columns.T)):
        refuse_in_start(name, table, table < 0, "non-negative")


def refuse_in_start(name: str, table: np.ndarray, wrong: np.ndarray, wanted: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"init: the {name} must be {wanted}, but holds {table[row, column]:g} at "
            f"row {row}, column {column}."
        )


def positions(axis: str, chosen: Any, count: int, names: Any) -> np.ndarray:
    """Positions along an axis from None, a slice, a mask, positions or names."""
    if chosen is None or isinstance(chosen, slice):
        return np.arange(count)[chosen or slice(None)]
    chosen = np.atleast_1d(np.asarray(chosen))
    if chosen.dtype.kind in "OUT":
        index = pd.Index([] if names is None else names)
        found = index.get_indexer_for(chosen)
        if (found < 0).any():
            unknown = [str(name) for name in chosen if name not in index]
            raise ValueError(f"{axis}: the model has none named {unknown[:10]}.")
        return found
    try:
        return np.arange(count)[chosen if chosen.size else chosen.astype(int)].ravel()
    except IndexError as error:
        raise ValueError(f"{axis} do not fit the model's {count:,}: {error}.") from None
