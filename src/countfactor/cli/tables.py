"""CSV files in which names from a user's file cannot act as spreadsheet formulas."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from countfactor.factor_names import factor_names

# Leading apostrophes count too, so that removing one always gives the name back.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def write_factors(path: Path, *, table: np.ndarray, names: pd.Index, heading: str) -> None:
    columns = factor_names(table.shape[1])
    write_table(path, table=pd.DataFrame(table, names.rename(heading), columns, copy=False))


def write_table(path: Path, *, table: pd.DataFrame) -> None:
    table = table.rename(index=_as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_as_text)
    table.to_csv(path, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n", compression=None)


def _as_text(cell: Any) -> Any:
    acts = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if acts else cell
