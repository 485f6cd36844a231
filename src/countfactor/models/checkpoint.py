"""Saving a fit's progress, so that it can resume after being killed."""

import dataclasses
import importlib
import logging
import os
import pickle
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher

from countfactor.data.block import Block
from countfactor.data.spread import fetched
from countfactor.models.observations import Observations
from countfactor.priors import Prior
from countfactor.solvers.driver import Ascent
from countfactor.storage import read_tree, write_tree

# Saving waits until it would take no more than this share of the time.
_SHARE_OF_TIME = 0.05
# Settings that do not change the path of a fit.
_INCIDENTAL = {"checkpoint", "max_iter", "n_jobs", "verbose"}
# The release whose solvers' states these are. A state may gain fields that have defaults.
_STATE_FORMAT = "0.1.0"
_STATE_HOMES = ("countfactor.solvers.", "countfactor.backends.interface")


class Checkpoint:
    """A folder with a file for each climb of a fit, holding that climb's latest ascent.

    A fit is deterministic, so a resumed one makes the same climbs in the same order, and each
    takes up where its file left off. Only the work between climbs, such as the start, is redone.
    """

    def __init__(
        self, folder: str | os.PathLike[str], estimator: Any, data: Observations, init: Any
    ) -> None:
        self._folder, self._data = Path(folder).expanduser(), data
        self._identities = _identities(estimator, data, init)
        self._climbs, self._due = 0, 0.0
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"checkpoint must be a folder that can be written: {error}.") from None
        for path in sorted(self._folder.glob("climb-*.h5"))[:1]:
            self._read(path)
        for partial in self._folder.glob(".climb-*.partial"):
            partial.unlink()

    def resume(self, ascent: Ascent) -> Ascent:
        """Begin the next climb."""
        self._climbs += 1
        if not self._path.exists():
            return ascent
        found = self._restored(self._read(self._path))
        if hasattr(found.state, "placed_like"):
            return dataclasses.replace(found, state=found.state.placed_like(ascent.state))
        return found

    def record(self, ascent: Ascent) -> None:
        began = time.perf_counter()
        if began < self._due:
            return
        try:
            tree = {"identity": self._identities[0], "ascent": self._flattened(ascent)}
            write_tree(self._path, tree, kind="checkpoint")
        except OSError as error:
            # The fit is worth more than its insurance, so it goes on.
            logging.getLogger("countfactor").warning(
                "Cannot write %s (%s). The previous checkpoint stands.", self._path, error
            )
            self._due = began + 60
        self._due = max(self._due, began + (time.perf_counter() - began) / _SHARE_OF_TIME)

    @property
    def _path(self) -> Path:
        return self._folder / f"climb-{self._climbs:04}.h5"

    def _read(self, path: Path) -> Any:
        tree = read_tree(path, kind="checkpoint")
        if tree["identity"] not in self._identities:
            raise ValueError(
                f"The checkpoint in {self._folder} is of a fit with other data or settings. "
                "Delete it, or choose another folder."
            )
        return tree["ascent"]

    def _flattened(self, value: Any) -> Any:
        """Plain values, in which a list stands for one value beside each block."""
        if isinstance(value, list):
            return [self._flattened(item) for item in self._data.matrix.runner.gather(value)]
        if isinstance(value, tuple):
            return tuple(map(self._flattened, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, Prior):
            fields = {
                f.name: self._flattened(getattr(value, f.name)) for f in dataclasses.fields(value)
            }
            return {
                "module": type(value).__module__,
                "name": type(value).__name__,
                "fields": fields,
            }
        if hasattr(value, "__cuda_array_interface__"):
            return {"on_device": self._data.passes.backend.to_host(value)}
        return fetched(value)

    def _restored(self, value: Any) -> Any:
        if isinstance(value, list):
            return self._data.matrix.runner.scatter([self._restored(item) for item in value])
        if isinstance(value, tuple):
            return tuple(map(self._restored, value))
        if not isinstance(value, dict):
            return value
        if "on_device" in value:
            return self._data.passes.backend.to_device(value["on_device"])
        fields = {name: self._restored(field) for name, field in value["fields"].items()}
        return _state_class(value["module"], value["name"])(**fields)


def _state_class(module: str, name: str) -> Any:
    found = (
        getattr(importlib.import_module(module), name) if module.startswith(_STATE_HOMES) else None
    )
    if not (dataclasses.is_dataclass(found) and found.__module__ == module):
        raise ValueError(f"The checkpoint asks for {module}.{name}, which is no solver's state.")
    return found


class _Hasher(NumpyHasher):
    """joblib's own pickles a dtype by Python's default protocol, which 3.14 raised from 4 to 5."""

    def __init__(self, dtype_protocol: int) -> None:
        super().__init__()
        self._dtype_protocol = dtype_protocol

    def save(self, obj: Any) -> None:
        if isinstance(obj, np.dtype):
            self._hash.update(b"_HASHED_DTYPE" + pickle.dumps(obj, self._dtype_protocol))
        else:
            super().save(obj)


def _identities(estimator: Any, data: Observations, init: Any) -> list[str]:
    """A digest of everything that decides the fit, and the one that 0.1.0 made on Python 3.14."""
    settings = {k: v for k, v in estimator.get_params(deep=False).items() if k not in _INCIDENTAL}
    if not isinstance(settings["random_state"], int | np.integer):
        raise ValueError("A fit with a checkpoint needs a whole number as its random_state.")
    matrix = data.matrix
    contents = matrix.runner.gather(matrix.runner.map(_block_digest, matrix.blocks))
    covariates = data.covariates and data.covariates.values
    given = data.size_factors, data.passes.batches, covariates, init, matrix.rows
    deciding = _STATE_FORMAT, type(estimator).__name__, settings, contents, given
    return [_Hasher(protocol).hash(deciding) for protocol in (4, 5)]


def _block_digest(block: Block) -> int:
    entries, digest = block.by_row, 0
    for array in entries.indptr, entries.indices, entries.values, entries.weights:
        digest = zlib.crc32(b"" if array is None else np.ascontiguousarray(array).data, digest)
    return digest
