"""Reads a Matrix Market file with its name files, and a Cell Ranger folder of them."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from anndata import AnnData
from scipy import sparse
from scipy.io import mmread

from countfactor.checks import listed
from countfactor.data.entries import narrowest
from countfactor.data.readers.assembly import require_memory
from countfactor.data.readers.messages import log, naming
from countfactor.data.readers.name_files import find_names
from countfactor.data.readers.tenx_features import choose_genome, select_features
from countfactor.data.readers.text import open_text, plain_name

# The entries as triplets and as CSR, which exist together for a moment.
_BYTES_PER_ENTRY = 24
_RUN_CHARACTERS = 1 << 18
_NUMBER_BYTES = b"0123456789+-.eE \t\n"
_LEGAL_FIELD = re.compile(r"[+-]?([\d.]+(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)


def read_folder(
    path: Path, *, genome: str | None = None, feature_types: str | Sequence[str] | None = None
) -> AnnData:
    matrices = _matrices(path)
    if not matrices:
        # Before version 3, Cell Ranger wrote a subfolder for each genome.
        inner = sorted(f.name for f in path.iterdir() if f.is_dir() and _matrices(f))
        if not inner:
            raise ValueError("this folder has no matrix.mtx. Give the path of the file to read.")
        if any("bc_matri" in name for name in inner):
            raise ValueError(f"this folder has no matrix.mtx. Give its subfolder: {listed(inner)}.")
        path = path / choose_genome(inner, genome if genome in inner or len(inner) > 1 else None)
        log.info("Reading the subfolder %s.", path.name)
        matrices = _matrices(path)
    if genome == path.name:
        genome = None
    matrices = [f for f in matrices if plain_name(f) == "matrix.mtx"] or matrices
    if len({plain_name(f) for f in matrices}) > 1:
        choices = listed(f.name for f in matrices)
        raise ValueError(f"this folder holds several matrices. Give the path of one: {choices}.")
    with naming(matrices[0]):
        return _read(matrices[0], genome, feature_types, need_names=True)


def read_matrix_market(
    path: Path, *, genome: str | None = None, feature_types: str | Sequence[str] | None = None
) -> AnnData:
    return _read(path, genome, feature_types, need_names=False)


def _matrices(folder: Path) -> list[Path]:
    visible = (f for f in folder.iterdir() if not f.name.startswith("."))
    return sorted(f for f in visible if plain_name(f).endswith(".mtx"))


def _read(
    path: Path, genome: str | None, feature_types: str | Sequence[str] | None, *, need_names: bool
) -> AnnData:
    with open_text(path) as text:
        stream = _CheckedStream(text)
        names = find_names(path, stream.shape, required=need_names)
        X = sparse.coo_array(stream.matrix())
    # Narrowed first, because the triplets and the CSR exist together.
    X.data = narrowest(X.data)
    X = sparse.csr_matrix(X.T if names.features_in_rows else X)
    return select_features(X, names.obs, names.var, genome, feature_types)


class _CheckedStream(io.RawIOBase):
    """Feeds SciPy's parser, which drops the rest of a line once it has a value.

    Left alone, it reads 1,5 as 1, and R's 1e+05 as 1 where the banner says "integer".
    """

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        banner = text.readline().lower().split()
        if len(banner) != 5 or banner[:2] != ["%%matrixmarket", "matrix"]:
            raise ValueError("line 1 is not a banner such as '%%MatrixMarket matrix coordinate'.")
        layout, field, symmetry = banner[2:]
        if field == "complex":
            raise ValueError("it holds complex numbers.")
        line, self._lines = "", 1
        for line in text:
            self._lines += 1
            if line.strip() and not line.lstrip().startswith("%"):
                break
        sizes = line.split()
        listing = layout == "coordinate"
        if len(sizes) != 2 + listing or not all(size.isdecimal() for size in sizes):
            raise ValueError(f"line {self._lines} should give the size, not {line.strip()[:40]!r}.")
        self.shape = int(sizes[0]), int(sizes[1])
        entries = int(sizes[2]) if listing else self.shape[0] * self.shape[1]
        require_memory(self.shape, entries * _BYTES_PER_ENTRY)
        self._width = 1 if not listing else 2 if field == "pattern" else 3
        field = "pattern" if field == "pattern" else "real"
        # As many lines as the file's own header, so that SciPy's line numbers are right.
        header = [f"%%MatrixMarket matrix {layout} {field} {symmetry}", *["%"] * (self._lines - 2)]
        self._pending = io.BytesIO("\n".join([*header, " ".join(sizes), ""]).encode())
        self._failure: BaseException | None = None

    def matrix(self) -> Any:
        try:
            return mmread(io.BufferedReader(self, _RUN_CHARACTERS), spmatrix=False)
        finally:
            if self._failure is not None:
                raise self._failure

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._pending.readinto(buffer)
        if size or self._failure is not None:
            return size
        try:
            self._pending = io.BytesIO(self._next_lines())
        except BaseException as error:
            # The parser's threads must see the end of the stream before anything is raised.
            self._failure = error
        return self._pending.readinto(buffer)

    def _next_lines(self) -> bytes:
        lines = self._text.read(_RUN_CHARACTERS) + self._text.readline()
        # SciPy can crash on a last line that has no end.
        run = (lines + "\n" if lines and not lines.endswith("\n") else lines).encode()
        codes = np.frombuffer(run, np.uint8)
        line_count, blank = int(np.count_nonzero(codes == ord("\n"))), codes <= ord(" ")
        fields = np.count_nonzero(blank[1:] > blank[:-1])
        if fields != self._width * line_count or run.translate(None, _NUMBER_BYTES):
            self._check_each(lines)
        self._lines += line_count
        return run

    def _check_each(self, lines: str) -> None:
        for number, line in enumerate(lines.split("\n"), self._lines + 1):
            fields = line.split()
            legal = len(fields) == self._width and all(map(_LEGAL_FIELD.fullmatch, fields))
            if fields and not (legal and line.isascii()):
                raise ValueError(
                    f"line {number:,} should hold {self._width} plain numbers, not {line[:40]!r}. "
                    "The file is truncated or damaged."
                )
