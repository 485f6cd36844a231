"""Compiling kernels with Numba, and keeping them on disk safely."""

import hashlib
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.registry import cpu_target

_TARGET = cpu_target.target_context.codegen().magic_tuple()
HAS_AVX512 = "+avx512f" in _TARGET[2]
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_announce: ContextVar[Callable[[], None] | None] = ContextVar("announce", default=None)
_lock = threading.Lock()


def jit(function: Callable[..., Any], *variant: Any) -> Callable[..., Any]:
    """Compile a serial kernel that releases the GIL, and cache it where a folder is writable.

    Numba notices edits to the kernel's own file only, and processes that add to one cache index
    at once can corrupt it. So the name of the cache holds a digest of the kernel's folder, of
    this one, of the processor and of the `variant`, which for a class includes its source.
    """
    files = {*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[1].glob("*.py")}
    files.update(Path(inspect.getfile(function)).parent.glob("*.py"))
    for part in variant:
        if isinstance(part, type):
            files.update(_source_files(part))
    contents = sorted(_digest(file) for file in files)
    stamp = hashlib.sha256(repr((contents, _TARGET, variant)).encode()).hexdigest()[:16]
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
    )
    copy.__qualname__ = f"{function.__qualname__}_{stamp}"
    kernel: Any = numba.njit(copy, **_OPTIONS)
    with suppress(RuntimeError):  # No folder is writable: compile in every process instead.
        kernel.enable_caching()
    return kernel


def jit_variant(function: Callable[..., Any], *variant: Any) -> Callable[..., Any]:
    """`jit`, remembered for each variant."""
    with _lock:
        return _remembered(function, *variant)


_remembered = cache(jit)


def _source_files(cls: type) -> Iterator[Path]:
    for base in cls.__mro__[:-1]:
        with suppress(TypeError, OSError):  # Defined at a prompt or in a notebook.
            yield from Path(inspect.getfile(base)).parent.glob("*.py")


@cache
def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@contextmanager
def announcing_compilation(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` whenever work in this context has to compile a kernel."""
    token = _announce.set(announce)
    try:
        yield
    finally:
        _announce.reset(token)


class _Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if announce := _announce.get():
            announce()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
