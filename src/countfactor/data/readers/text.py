"""Opens a text file, compressed or not."""

import bz2
import gzip
import lzma
from pathlib import Path
from typing import IO, Any

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def plain_name(path: Path) -> str:
    """The file's name in lower case, without the suffix of its compression."""
    return (path.stem if path.suffix.lower() in _DECOMPRESSORS else path.name).lower()


def open_text(path: Path, encoding: str = "utf-8-sig") -> IO[str]:
    return _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding)
