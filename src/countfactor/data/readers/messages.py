"""How the readers tell of failures and of what they left out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("countfactor")


class UnreadableFileError(ValueError):
    """A failure whose message already names its file."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn any failure to read `path` into a ValueError that names it."""
    path.stat()  # An absent file is a FileNotFoundError.
    try:
        yield
    except UnreadableFileError:
        raise
    except Exception as error:
        # HDF5, Zarr, zip and the decompressors each have their own errors for a damaged file.
        raise UnreadableFileError(f"Cannot read {path}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    if isinstance(error, UnicodeError):
        return f"the text is in another encoding ({error}). Save it as UTF-8."
    if isinstance(error, MemoryError):
        return f"it does not fit in memory ({error})."
    if isinstance(error, PermissionError):
        return "permission is denied."
    if isinstance(error, BlockingIOError):
        return "another program has it open for writing."
    if isinstance(error, ValueError):
        return str(error)
    return f"it is truncated, damaged or in another format ({error})."
