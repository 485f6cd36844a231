"""Reads a delimited text table without ever holding it dense."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countfactor.checks import listed
from countfactor.data.readers.assembly import assemble, named
from countfactor.data.readers.messages import log
from countfactor.data.readers.table_body import Body
from countfactor.data.readers.table_layout import Layout, find_layout
from countfactor.data.readers.table_numbers import Numbers
from countfactor.data.readers.table_rows import Row, choose_delimiter, split_row
from countfactor.data.readers.text import open_text

_HEAD_LINES = 60
_TOTAL = re.compile(r"(grand |row |column )?(total|sum)s?:?", re.IGNORECASE)


def read_table(
    path: Path,
    *,
    header: bool | None = None,
    row_names: bool | None = None,
    decimal: str | None = None,
    empty: str | None = None,
    encoding: str = "utf-8-sig",
) -> AnnData:
    if empty not in (None, "missing", "zero"):
        raise ValueError(f"empty must be 'missing' or 'zero', not {empty!r}.")
    with open_text(path, encoding) as text:
        head = list(islice(filter(str.strip, text), _HEAD_LINES))
    delimiter = choose_delimiter(head or [""])
    with open_text(path, encoding) as text:
        layout = find_layout(_first_rows(enumerate(text, 1), delimiter), header, row_names)
    while True:
        numbers = Numbers(delimiter, decimal)
        body = Body(layout, delimiter, numbers, empty)
        with open_text(path, encoding) as text:
            body.read(enumerate(text, 1))
        if not numbers.guessed_wrong():
            break
        decimal = numbers.decimal
    if layout.titles:
        log.info("Left out the %d title line(s) above the table.", len(layout.titles))
    if layout.headings is None and header is None:
        log.info("The table has no header, so its first row was read as data.")
    X = body.matrix()
    _check_missing(X, body.empty_cells, empty)
    obs, var = _annotations(layout, body.texts)
    X, obs = _without_total(X, obs, "row")
    if var is not None and _TOTAL.fullmatch(var.index[-1]):
        columns, var = _without_total(X.T, var, "column")
        X = columns.T.tocsr()
    return assemble(X, obs, var)


def _first_rows(lines: Iterator[tuple[int, str]], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    for number, line in lines:
        if (row := split_row(number, line, lines, delimiter)).width:
            rows.append(row)
        if len(rows) == _HEAD_LINES:
            break
    return rows


def _check_missing(X: sparse.csr_matrix, empty_cells: int, empty: str | None) -> None:
    size = X.shape[0] * X.shape[1]
    if empty is None and X.nnz == size and 2 * empty_cells > size:
        raise ValueError(
            "most cells are empty and none is 0, so the empty ones could be zeros or missing. "
            "Fill them with 0 or NA, or give empty='zero' or empty='missing' in Python."
        )
    if missing := int(np.isnan(X.data).sum()):
        log.warning("%s empty or NA cell(s) are missing entries, not zeros.", f"{missing:,}")


def _annotations(
    layout: Layout, texts: list[list[str]]
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    columns, headings = list(zip(*texts, strict=True)), layout.headings
    obs = named(range(len(texts)) if layout.names is None else columns.pop(0))
    for at, column in zip(layout.labels, columns, strict=True):
        obs[(headings and headings[at]) or f"column_{at + 1}"] = column
    if layout.labels:
        log.warning("These columns annotate the rows and are not counts: %s.", listed(obs.columns))
    return obs, None if headings is None else named(headings[at] for at in layout.values)


def _without_total(
    X: sparse.csr_matrix, names: pd.DataFrame, axis: str
) -> tuple[sparse.csr_matrix, pd.DataFrame]:
    """Drop a last row that is named as a total and is the sum of the others."""
    if len(names) < 3 or not _TOTAL.fullmatch(names.index[-1]):
        return X, names
    X = X.tocsr()
    total, sums = X[-1].toarray().ravel(), X[:-1].T @ np.ones(len(names) - 1)
    if not (np.isclose(total, sums, rtol=1e-5) | np.isnan(total + sums)).all():
        return X, names
    log.warning("Left out the %s %r, which is the sum of the others.", axis, names.index[-1])
    return X[:-1], names.iloc[:-1]
