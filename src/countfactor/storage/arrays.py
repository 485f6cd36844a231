"""Numeric arrays as HDF5 datasets, each with a description that reveals any damage."""

import zlib
from typing import Any

import h5py
import numpy as np

Description = dict[str, Any]


class DamageError(Exception):
    """The file is not as it was written."""


def write_array(file: h5py.File, place: str, array: np.ndarray) -> Description:
    # A transposed table is restored as such, because the order of a sum can follow the layout.
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    stored = np.asarray(array.view(np.int64) if array.dtype.kind in "mM" else array, order="C")
    file.create_dataset(place, data=stored)
    return {
        "dataset": place,
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "order": order,
        "crc32": zlib.crc32(stored.data),
    }


def read_array(file: h5py.File, description: Description) -> np.ndarray:
    place = description["dataset"]
    stored = read_checked(file, place, description["crc32"])
    if list(stored.shape) != description["shape"]:
        raise DamageError(f"{place} has the wrong shape")
    dtype = np.dtype(description["dtype"])
    if stored.dtype != (np.int64 if dtype.kind in "mM" else dtype):
        raise DamageError(f"{place} has the wrong type")
    return np.asarray(stored.view(dtype), order=description["order"])


def read_checked(file: h5py.File, place: str, crc32: int) -> np.ndarray:
    """A numeric dataset that lies in this very file, and has this checksum."""
    node = file
    for name in place.split("/"):
        if not isinstance(node.get(name, getlink=True), h5py.HardLink):
            raise DamageError(f"{place} is missing")
        node = node[name]
    plain = not (node.external or node.is_virtual or node.chunks) and node.dtype.kind in "biufc"
    if not plain or node.nbytes > file.id.get_filesize():
        raise DamageError(f"{place} is not a plain array")
    stored = node[...]
    if zlib.crc32(stored) != crc32:
        raise DamageError(f"{place} fails its checksum")
    return stored
