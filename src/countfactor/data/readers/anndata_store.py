"""Reads one matrix of an .h5ad file or .zarr store, and leaves the others on disk."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import zarr
from anndata.io import read_elem, sparse_dataset, write_elem
from scipy import sparse

from countfactor.checks import listed
from countfactor.data.readers.assembly import assemble, checked_csr, require_memory

# A dense matrix of more entries than this is read in runs of this many, into CSR.
DENSE_ENTRIES = 1 << 24
_SAMPLED_VALUES = 1 << 16


def is_store(path: Path) -> bool:
    suffix = path.suffix.lower()
    if path.is_dir():
        return suffix == ".zarr" or (path / "zarr.json").exists() or (path / ".zgroup").exists()
    if suffix in (".h5", ".hdf5"):
        with h5py.File(path) as root:
            return "obs" in root and "var" in root
    return suffix == ".h5ad"


def read_store(path: Path, *, layer: str | None = None, backed: bool = False) -> anndata.AnnData:
    with _opened(path, stay_open=backed) as root:
        key = _matrix_key(root, layer)
        stored, features = root[key], root["raw"] if key == "raw/X" else root
        obs, var = read_elem(root["obs"]), read_elem(features["var"])
        if backed:
            return assemble(stored if _is_dense(stored) else sparse_dataset(stored), obs, var)
        homes = {"obsm": root, "varm": features, "uns": root}
        rest = {name: read_elem(home[name]) for name, home in homes.items() if name in home}
        return assemble(_loaded(stored), obs, var, **rest)


def matrix_bytes(path: Path, layer: str | None) -> int:
    with _opened(path) as root:
        return _bytes(root[_matrix_key(root, layer)])


def require_counts(path: Path) -> None:
    with _opened(path) as root:
        main = _matrix_key(root, None)
        values = _sample(root[main])
        if _are_counts(values) or not len(values):
            return
        keys = _matrix_keys(root)
        names = [name for name, key in keys.items() if _are_counts(_sample(root[key]))]
    if names:
        best = min(names, key=lambda name: ("count" not in name.lower(), "raw" not in name.lower()))
        look = "scaled" if values.min() < 0 else "log-normalised"
        raise ValueError(
            f".X does not hold counts; it looks {look}. There are counts in {listed(names)}: use "
            f"--layer {best}, or --layer X to take .X as it is."
        )


@contextmanager
def _opened(path: Path, *, stay_open: bool = False) -> Iterator[Any]:
    root: Any = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    try:
        if "obs" not in root or "var" not in root:
            raise ValueError("it is not an AnnData: it has no obs or no var.")
        yield _upgraded(path) if isinstance(root["obs"], h5py.Dataset) else root
    except BaseException:
        stay_open = False
        raise
    finally:
        # A file left open closes when the last of its arrays is dropped.
        if isinstance(root, h5py.File) and not stay_open:
            root.close()


def _upgraded(path: Path) -> h5py.File:
    """A copy in today's layout of a file from before anndata 0.7, which only reads whole."""
    copy = h5py.File(io.BytesIO(), "w")
    write_elem(copy, "/", anndata.read_h5ad(path))
    return copy


def _matrix_keys(root: Any) -> dict[str, str]:
    """Where each matrix is stored, by the name that `layer` gives it."""
    keys = {name: f"layers/{name}" for name in sorted(root.get("layers", ()))}
    for name, key in ("X", "X"), ("raw", "raw/X"):
        if key in root and root[key].attrs.get("encoding-type") != "null":
            keys[f".{name}" if name in keys else name] = key
    return keys


def _matrix_key(root: Any, layer: str | None) -> str:
    keys = _matrix_keys(root)
    name = ".X" if layer is None else layer
    if name in (".X", ".raw") and name not in keys:
        name = name[1:]
    if name not in keys:
        wanted = ".X" if layer is None else f"layer {layer!r}"
        choices = f"Choose among {listed(keys, 30)} with --layer (layer= in Python)."
        raise ValueError(f"it has no {wanted}. {choices if keys else 'It holds no matrix.'}")
    return keys[name]


def _is_dense(stored: Any) -> bool:
    return hasattr(stored, "dtype")


def _bytes(stored: Any) -> int:
    parts = [stored] if _is_dense(stored) else [stored[k] for k in ("data", "indices", "indptr")]
    return sum(math.prod(part.shape) * part.dtype.itemsize for part in parts)


def _loaded(stored: Any) -> Any:
    shape = stored.shape if _is_dense(stored) else sparse_dataset(stored).shape
    require_memory(shape, _bytes(stored), "With backed=True it stays on disk.")
    if not _is_dense(stored):
        return checked_csr(sparse_dataset(stored).to_memory())
    if math.prod(shape) <= DENSE_ENTRIES:
        return stored[...]
    step = max(1, DENSE_ENTRIES // shape[1])
    # SciPy has no sparse half precision.
    dtype = np.promote_types(stored.dtype, np.float32) if stored.dtype.kind == "f" else None
    runs = (np.asarray(stored[at : at + step], dtype) for at in range(0, shape[0], step))
    return sparse.vstack([sparse.csr_matrix(run) for run in runs], format="csr")


def _sample(stored: Any) -> np.ndarray:
    """Values from the start, middle and end, as a file may join differently treated batches."""
    values = stored if _is_dense(stored) else stored["data"]
    length = values.shape[0]
    step = max(1, _SAMPLED_VALUES // max(1, math.prod(values.shape[1:])))
    starts = {0, length // 2, max(0, length - step)}
    sample = np.concatenate([values[at : at + step].ravel() for at in starts])
    return sample[np.isfinite(sample) & (sample != 0)].astype(np.float64)


def _are_counts(values: np.ndarray) -> bool:
    return bool(len(values) and ((values > 0) & (values == np.rint(values))).all())
