"""Writing a file so that a reader sees the old one or the new one, never a part."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def writable_path(path: str | os.PathLike[str]) -> Path:
    """`path` with ~ expanded, or the error that opening it would give for a misplaced file."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    path.parent.stat()
    return path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` once the block ends without an error.

    A file that is replaced keeps its permissions.
    """
    path = writable_path(path)
    partial = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # There is no old file, or this file system has no permissions.
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
