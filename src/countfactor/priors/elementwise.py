"""Runs a formula over float64 vectors as one fused SIMD loop.

A formula is plain arithmetic (see `backends.formula`) on some vectors and then some scalars, and
returns one value or a tuple. What it computes but does not return costs nothing.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from countfactor.backends.cpu.compilation import jit
from countfactor.backends.cpu.lanes import Lanes, lane_count
from countfactor.backends.cpu.tracing import Accumulator, Index, Trace, traced

Formula = Callable[..., Any]

# The formulas are long chains of dependent steps, so several registers are kept in flight.
_LANES = 4 * lane_count(np.float64)
# Summing a stretch at a time keeps rounding below the gains that a line search must see.
_STRETCH = 2048


class _Vectors(NamedTuple):
    """Room for the inputs of any formula; spare places repeat the first."""

    first: Any
    second: Any
    third: Any
    fourth: Any
    fifth: Any


def values(
    formula: Formula, vectors: Sequence[np.ndarray], scalars: Sequence[float] = ()
) -> tuple[np.ndarray, ...]:
    """Each result of the formula, for every element."""
    return tuple(_apply(formula, vectors, scalars, summed=False)[:, : len(vectors[0])])


def sums(
    formula: Formula, vectors: Sequence[np.ndarray], scalars: Sequence[float] = ()
) -> np.ndarray:
    """The sum of each result over the elements."""
    return _apply(formula, vectors, scalars, summed=True)[:, 0]


def _apply(
    formula: Formula, vectors: Sequence[np.ndarray], scalars: Sequence[float], summed: bool
) -> np.ndarray:
    kernel, n_results = _compile(formula, len(vectors), len(scalars), summed)
    n = len(vectors[0])
    ready = [_loadable(vector, n) for vector in vectors]
    ready += ready[:1] * (len(_Vectors._fields) - len(ready))
    out = np.zeros((n_results, 1)) if summed else np.empty((n_results, max(n, _LANES)))
    kernel(_Vectors(*ready), np.array(scalars, np.float64), n, out)
    return out


def _loadable(vector: np.ndarray, n: int) -> np.ndarray:
    """Contiguous, at least a register long, and writeable, for which the kernel is compiled."""
    vector = np.asarray(vector, np.float64, "C")
    if vector.shape != (n,):
        raise ValueError(f"Expected vectors of length {n}, not one of shape {vector.shape}.")
    if n < _LANES:
        return np.concatenate([vector, np.ones(_LANES - n)])
    return vector if vector.flags.writeable else vector.copy()


@cache
def _compile(formula: Formula, n_vectors: int, n_scalars: int, summed: bool) -> tuple[Any, int]:
    def results(*arguments: Any) -> tuple:
        result = formula(*arguments)
        return result if isinstance(result, tuple) else (result,)

    with np.errstate(all="ignore"):
        n_results = len(results(*np.ones(n_vectors + n_scalars)))

    @traced
    def loop(
        trace: Trace, vectors: Any, scalars: Any, start: Index, done: Index, stop: Index, out: Any
    ) -> None:
        _widen(trace)
        constants = [scalars[k] for k in range(n_scalars)]
        totals = [Accumulator(trace.zero) for _ in range(n_results * summed)]
        for at in trace.range(start, stop, trace.lanes):
            terms = results(*(vector.load(at) for vector in vectors[:n_vectors]), *constants)
            place = trace.lane_numbers + trace.broadcast(at)
            wanted = (place >= trace.broadcast(done)) & (place < trace.broadcast(stop))
            for k, term in enumerate(terms):
                if summed:
                    totals[k].add(wanted.choose(term, 0.0))
                else:
                    out.store(term, k, at)
        for k, total in enumerate(totals):
            out.add_total(total.sum, k, 0)

    # Numba cannot cache a kernel that closes over the loop, so the loop goes in as a global.
    bound = FunctionType(_kernel.__code__, {**globals(), "_loop": loop})
    return jit(bound, _label(formula), summed, _sources()), n_results


def _widen(trace: Trace) -> None:
    trace.lanes = _LANES
    trace.zero = Lanes.constant(trace.builder, np.float64, [0.0] * _LANES)
    trace.lane_numbers = Lanes.constant(trace.builder, np.float64, range(_LANES))


_loop: Any = None


def _kernel(vectors: _Vectors, scalars: np.ndarray, n: int, out: np.ndarray) -> None:
    """The last register overlaps the one before it, so that nothing is read past the end."""
    whole, done = n - n % _LANES, 0
    while done < n:
        stop = min(done + _STRETCH, whole) if done < whole else n
        _loop(vectors, scalars, min(done, max(n - _LANES, 0)), done, stop, out)
        done = stop


def _label(formula: Formula) -> tuple:
    """The formula's name, and those of the formulas that it is built from."""
    parts = (_label(cell.cell_contents) for cell in formula.__closure__ or ())
    return formula.__module__, formula.__qualname__, *parts


@cache
def _sources() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
