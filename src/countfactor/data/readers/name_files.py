"""Finds and reads the files that name the rows and columns of a Matrix Market file."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from countfactor.data.readers.assembly import dimensions, named
from countfactor.data.readers.messages import log, naming
from countfactor.data.readers.text import open_text, plain_name

_WORDS = {
    "samples": ("barcodes", "cells", "samples", "documents", "docs", "cell_metadata"),
    "features": (
        "features",
        "genes",
        "peaks",
        "vocab",
        "vocabulary",
        "terms",
        "words",
        "all_genes",
    ),
    "rows": ("rows", "rownames", "row_names"),
    "columns": ("cols", "colnames", "columns", "col_names", "column_names"),
}
_HEADING = re.compile(
    r"|x|v1|id|index|(barcode|cell|sample|gene|feature|bc)s?([ _.]?(id|name|symbol|wells)s?)?",
    re.IGNORECASE,
)


class Names(NamedTuple):
    obs: pd.DataFrame | None
    var: pd.DataFrame | None
    features_in_rows: bool


class _NameFile(NamedTuple):
    path: Path
    lines: list[list[str]]

    def fits(self, length: int) -> bool:
        extra = len(self.lines) - length
        return extra == 0 or (extra == 1 and bool(_HEADING.fullmatch(self.lines[0][0])))


def find_names(matrix: Path, shape: tuple[int, int], *, required: bool) -> Names:
    """The names beside a matrix of this shape, and the orientation that they show."""
    files = {role: _load(path) for role, path in _beside(matrix).items()}
    by_position = "samples" not in files and "features" not in files
    roles = ("rows", "columns") if by_position else ("samples", "features")
    samples, features = map(files.get, roles)
    if required and not (samples and features):
        absent = "barcodes.tsv" if features else "features.tsv or genes.tsv"
        raise ValueError(f"there is no {absent} beside it. Give the .mtx path to do without names.")
    # A square matrix with barcodes or features is taken as Cell Ranger writes it.
    for features_in_rows in (False,) if by_position else (True, False):
        n, p = shape[::-1] if features_in_rows else shape
        if all(file is None or file.fits(size) for file, size in ((samples, n), (features, p))):
            if files:
                log.info("Names are from %s.", " and ".join(f.path.name for f in files.values()))
            obs = None if samples is None else _frame(samples.lines, n)
            var = None if features is None else _feature_frame(features.lines, p)
            return Names(obs, var, features_in_rows)
    sizes = " and ".join(f"{f.path.name} has {len(f.lines):,} names" for f in files.values())
    raise ValueError(
        f"the matrix is {dimensions(shape)}, but {sizes}. Is one truncated, or from another run?"
    )


def _beside(matrix: Path) -> dict[str, Path]:
    """The name files that share the matrix's prefix or, failing any, those with no prefix."""
    siblings = {plain_name(f): f for f in sorted(matrix.parent.iterdir(), reverse=True)}
    stem = plain_name(matrix).removesuffix(".mtx")
    shared = re.sub(r"(counts?_?)?(matrix|counts)$", "", stem)
    for prefixes in (f"{stem}.mtx_", f"{stem}.", f"{stem}_", shared), ("",):
        found: dict[str, Path] = {}
        for role, words in _WORDS.items():
            for name in (prefix + word for word in words for prefix in prefixes):
                for suffix in ".tsv", ".txt", ".csv", "":
                    if (path := siblings.get(name + suffix)) and path.is_file():
                        found.setdefault(role, path)
        if found:
            return found
    return {}


def _load(path: Path) -> _NameFile:
    with naming(path), open_text(path) as text:
        texts = [line for line in text if line.strip()]
        usual = "," if plain_name(path).endswith(".csv") else "\t"
        delimiter = next((mark for mark in "\t,;" if all(mark in t for t in texts)), usual)
        # In a plain list of words, a quote is part of its word.
        quoted = delimiter != "\t" or any('"' in line for line in texts[:1])
        rows = csv.reader(texts, delimiter=delimiter) if quoted else (t.split("\t") for t in texts)
        lines = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
        for number, line in enumerate(lines, 1):
            if number == 1 and _HEADING.fullmatch(line[0]):
                continue
            if len(line) != len(lines[-1]):
                raise ValueError(
                    f"row {number:,} has {len(line)} fields and the last has {len(lines[-1])}."
                )
    return _NameFile(path, lines)


def _frame(lines: list[list[str]], length: int) -> pd.DataFrame:
    """Names from the first column, annotated by the others."""
    heading, body = lines[: len(lines) - length], lines[len(lines) - length :]
    columns = list(zip(*body, strict=True))
    if not columns:
        return named([])
    titles = heading[0][::-1] if heading else []
    # R and pandas number the rows unless told not to.
    numbering = len(columns) > 1 and bool(heading) and (titles[-1] == "" or len(titles) == 1)
    if numbering and all(map(str.isdecimal, columns[0])):
        columns = columns[1:]
    frame = named(columns[0])
    for position, column in enumerate(columns[1:], 2):
        from_end = len(columns) - position
        if any(column):
            frame[titles[from_end] if from_end < len(titles) else f"column_{position}"] = column
    return frame


def _feature_frame(lines: list[list[str]], length: int) -> pd.DataFrame:
    """As `_frame`, but Cell Ranger's columns of id, symbol and type are indexed by symbol."""
    frame = _frame(lines, length)
    if "column_2" not in frame or frame["column_2"].str.isdecimal().all():
        return frame
    ids = frame.index.to_numpy()
    frame.index = named(s or i for s, i in zip(frame.pop("column_2"), ids, strict=True)).index
    frame.insert(0, "gene_ids", ids)
    return frame.rename(columns={"column_3": "feature_types"})
