"""The public functions: each picks the reader for a path, and puts the file's name on failures."""

import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from anndata import AnnData

from countfactor.checks import listed
from countfactor.data.readers import anndata_store
from countfactor.data.readers.matrix_market import read_folder, read_matrix_market
from countfactor.data.readers.messages import log, naming
from countfactor.data.readers.numpy_file import read_numpy
from countfactor.data.readers.table import read_table
from countfactor.data.readers.tenx_hdf5 import read_tenx_hdf5
from countfactor.data.readers.text import plain_name

_READERS: dict[str, Callable[..., AnnData]] = {
    ".h5": read_tenx_hdf5,
    ".hdf5": read_tenx_hdf5,
    ".mtx": read_matrix_market,
    ".npz": read_numpy,
    ".npy": read_numpy,
    ".csv": read_table,
    ".tsv": read_table,
    ".tab": read_table,
    ".txt": read_table,
}


def read(
    path: str | os.PathLike[str],
    *,
    layer: str | None = None,
    transpose: bool = False,
    genome: str | None = None,
    feature_types: str | Sequence[str] | None = None,
    backed: bool = False,
    header: bool | None = None,
    row_names: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    empty: Literal["missing", "zero"] | None = None,
    encoding: str | None = None,
) -> AnnData:
    """Read a matrix as an AnnData of samples × features.

    Whatever is left out is reported through the `countfactor` logger. A file that is damaged or
    ambiguous raises a ValueError naming the file, the cause and the place.

    Parameters
    ----------
    path
        An .h5ad file or .zarr store; a Cell Ranger folder or .h5 file; an .mtx, .npz or .npy
        file; or a .csv, .tsv or .txt table. Text files may be compressed.
    layer
        The matrix to put in `.X`: a layer, `"raw"` for `.raw`, or an array of an .npz file.
    transpose
        Swap the axes, as for a table with genes in rows. Cell Ranger output does not need it.
    genome
        The genome to keep from Cell Ranger output.
    feature_types
        The types to keep from Cell Ranger output, or `"all"`. By default, Gene Expression.
    backed
        Leave the matrix of an .h5ad file or .zarr store on disk.
    header, row_names
        Whether a table's first row, and its first column, hold names. By default, inferred.
    decimal
        A table's decimal mark. The other mark then separates thousands.
    empty
        What an empty cell of a table stands for. By default, a missing entry.
    encoding
        A table's text encoding, if not UTF-8.
    """
    options: dict[str, Any] = {
        "layer": layer,
        "genome": genome,
        "feature_types": feature_types,
        "backed": backed or None,
        "header": header,
        "row_names": row_names,
        "decimal": decimal,
        "empty": empty,
        "encoding": encoding,
    }
    given = {name: value for name, value in options.items() if value is not None}
    path = Path(path).expanduser()
    with naming(path), warnings.catch_warnings():
        # Repeated names are reported below, with examples.
        warnings.filterwarnings("ignore", "(Observation|Variable) names are not unique")
        reader = _reader(path)
        if unused := given.keys() - inspect.signature(reader).parameters.keys():
            raise ValueError(f"the option {listed(sorted(unused))} does not apply to this format.")
        if transpose and backed:
            raise ValueError("a matrix left on disk cannot be transposed.")
        adata = reader(path, **given)
        if transpose:
            adata = _transposed(adata)
    for axis, names in ("sample", adata.obs_names), ("feature", adata.var_names):
        if not names.is_unique:
            repeated = listed(names[names.duplicated()].unique())
            log.warning("Some %s names in %s are repeated: %s.", axis, path.name, repeated)
    return adata


def require_counts(path: str | os.PathLike[str], *, layer: str | None = None) -> None:
    """Raise a ValueError naming `--layer` if `.X` is not counts but a layer or `.raw` is.

    Only a sample of each matrix is read. A `layer` that was asked for, "X" included, passes.
    """
    path = Path(path).expanduser()
    with naming(path):
        if layer is None and anndata_store.is_store(path):
            anndata_store.require_counts(path)


def matrix_bytes(path: str | os.PathLike[str], *, layer: str | None = None) -> int | None:
    """The bytes a stored matrix takes in memory, or None if its format cannot be left on disk."""
    path = Path(path).expanduser()
    with naming(path):
        return anndata_store.matrix_bytes(path, layer) if anndata_store.is_store(path) else None


def _reader(path: Path) -> Callable[..., AnnData]:
    if anndata_store.is_store(path):
        return anndata_store.read_store
    if path.is_dir():
        return read_folder
    reader = _READERS.get(Path(plain_name(path)).suffix)
    if reader is None:
        known = ", ".join([".h5ad", ".zarr", *_READERS])
        raise ValueError(f"the format is unknown. Give a Cell Ranger folder or one of {known}.")
    if not path.stat().st_size:
        raise ValueError("the file is empty.")
    return reader


def _transposed(adata: AnnData) -> AnnData:
    if "feature_types" in adata.var or "gene_ids" in adata.var:
        log.warning("Cells were already in rows; transposing makes the genes the samples.")
    flipped = adata.T
    if hasattr(flipped.X, "tocsr"):
        flipped.X = flipped.X.tocsr()
    return flipped
