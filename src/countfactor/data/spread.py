"""Arrays with a number for every row, held in pieces beside the blocks.

A solver is written once, with `rowwise` and `totals`. On plain arrays those only call a function
and hand back their arguments. On a `Spread`, work is recorded, and all that is pending runs as one
task for each block when a total is wanted. Each total costs a round trip, so ask for them together.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from operator import getitem
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from countfactor.data.matrix import Matrix
from countfactor.data.runner import PerBlock

# Sending this many rows to the client and back costs about as much as one more round trip.
ROWS_PER_TRIP = 50_000

# A NumPy array or a `Spread`.
PerRow: TypeAlias = Any
Result = TypeVar("Result")


class Spread(NDArrayOperatorsMixin):
    """An immutable value for each block: its rows of an array, or its share of a total.

    Rows lie along the last axis. Ufuncs and indexing apply to each piece, so a plain operand must
    be the same for all rows; `+=` makes a new value.
    """

    __iter__ = None

    def __init__(self, store: "RowStore", name: "_Name") -> None:
        self.store, self.name = store, name

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or options.keys() - {"out"}:
            return NotImplemented
        return rowwise(ufunc, *inputs)

    def __getitem__(self, index: Any) -> Self:
        return rowwise(getitem, self, index)

    @property
    def T(self) -> Self:
        return rowwise(np.transpose, self)

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError("These rows are beside their blocks: use rowwise, totals or fetched.")

    def __bool__(self) -> bool:
        return bool(self.__array__())


def rowwise(work: Callable[..., Any], *arguments: Any, results: int = 0) -> Any:
    """`work(*arguments)`, which must be pure. If it returns a tuple, give its length."""
    for argument in arguments:
        if isinstance(argument, Spread):
            found = argument.store.record(work, arguments)
            return tuple(found[place] for place in range(results)) if results else found
    return work(*arguments)


def totals(*shares: Any) -> Sequence[Any]:
    """Each value summed over the blocks, in one round trip. A plain value is its own total."""
    spread = [share for share in shares if isinstance(share, Spread)]
    if not spread:
        return shares
    answers = _answers.get()
    found = _added(spread) if answers is None else next(answers, None)
    if found is None:
        raise _Unanswered(spread)
    sums = iter(found)
    return [next(sums) if isinstance(share, Spread) else share for share in shares]


def summed(work: Callable[..., Any], *arguments: Any) -> Any:
    """`work(*arguments)`, for work that adds over rows."""
    return totals(rowwise(work, *arguments))[0]


def average(values: PerRow) -> float:
    total, size = totals(rowwise(np.sum, values), rowwise(np.size, values))
    return total / size


def largest(values: PerRow) -> float:
    # Lists add by joining.
    return max(summed(_listed_maximum, values))


def together(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of pure calls, which share their round trips.

    A call is dropped at the first totals that it lacks, and made again once they are known.
    """
    answers: list[list] = [[] for _ in calls]
    results: dict[int, Result] = {}
    while True:
        asked = {}
        for place in sorted(set(range(len(calls))) - results.keys()):
            token = _answers.set(iter(answers[place]))
            try:
                results[place] = calls[place]()
            except _Unanswered as question:
                asked[place] = question.args[0]
            finally:
                _answers.reset(token)
        if not asked:
            return [results[place] for place in range(len(calls))]
        found = iter(_added([share for shares in asked.values() for share in shares]))
        for place, shares in asked.items():
            answers[place].append([next(found) for _ in shares])


def fetched(value: Any) -> Any:
    """A `Spread` as one array or number in this process; anything else as it is."""
    if not isinstance(value, Spread):
        return value
    pieces = value.store.gather(value)
    return value.store.assemble(pieces) if np.ndim(pieces[0]) else sum(pieces)


class RowStore:
    """The pieces of every `Spread` of one fit: a dict beside each block.

    Each task makes a new dict of the values that are still in use, so tasks stay pure, and
    what a lost worker held can be remade.
    """

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._runner = matrix, matrix.runner
        self._held = matrix.runner.map(_nothing, matrix.blocks)
        self._steps: list[_Step] = []
        self._inputs: dict[_Name, PerBlock] = {}
        self._in_use: WeakValueDictionary[_Name, Spread] = WeakValueDictionary()
        self._names = map(_Name, count())

    @staticmethod
    def suits(matrix: Matrix, trips: int = 1) -> bool:
        """Whether there are rows enough to repay so many more round trips in a sweep."""
        return not matrix.runner.resident and matrix.shape[0] >= trips * ROWS_PER_TRIP

    def put(self, value: Any) -> Any:
        """Undo `fetched` for an array; anything else stays as it is."""
        if not isinstance(value, np.ndarray):
            return value
        pieces = [value.take(rows, axis=-1) for rows in self._matrix.rows]
        return self.join(self._runner.scatter(pieces))

    def join(self, pieces: PerBlock) -> Spread:
        """Like `Matrix.join`, but the pieces stay where they are."""
        spread = self._new()
        self._inputs[spread.name] = pieces
        return spread

    def split(self, spread: Spread) -> PerBlock:
        """Undo `join`."""
        return self._runner.map(_piece, self._current(), name=spread.name)

    def gather(self, spread: Spread) -> list[Any]:
        return self._runner.gather(self.split(spread))

    def assemble(self, pieces: Sequence[np.ndarray]) -> np.ndarray:
        return np.ascontiguousarray(self._matrix.assemble([piece.T for piece in pieces]).T)

    def add(self, shares: Sequence[Spread]) -> list[Any]:
        names = [share.name for share in shares]
        return self._runner.total(_Shares.of, self._current(), names=names).values

    def record(self, work: Callable[..., Any], arguments: Sequence[Any]) -> Spread:
        spread = self._new()
        named = tuple(a.name if isinstance(a, Spread) else a for a in arguments)
        self._steps.append(_Step(spread.name, work, named))
        return spread

    def _new(self) -> Spread:
        spread = Spread(self, next(self._names))
        self._in_use[spread.name] = spread
        return spread

    def _current(self) -> PerBlock:
        """Run the pending steps that lead to a value in use."""
        if self._steps or self._inputs:
            kept = list(self._in_use)
            needed, steps = set(kept), []
            for step in reversed(self._steps):
                if step.name in needed:
                    last_used = {a for a in step.arguments if isinstance(a, _Name)} - needed
                    steps.append((step, last_used))
                    needed |= last_used
            inputs = {name: pieces for name, pieces in self._inputs.items() if name in needed}
            self._held = self._runner.map(
                _run, self._held, *inputs.values(), names=[*inputs], steps=steps[::-1], kept=kept
            )
            self._steps, self._inputs = [], {}
        return self._held


class _Name(int):
    """Stands in a step for one of a block's values."""


class _Step(NamedTuple):
    name: _Name
    work: Callable[..., Any]
    arguments: tuple


@dataclass(frozen=True)
class _Shares:
    values: list[Any]

    @classmethod
    def of(cls, held: dict, names: list[_Name]) -> Self:
        return cls([held[name] for name in names])

    def __add__(self, other: Self) -> Self:
        return type(self)([a + b for a, b in zip(self.values, other.values, strict=True)])


class _Unanswered(Exception):
    """Carries the shares whose totals a call of `together` needs next."""


# Within `together`, the totals that the running call has been given so far.
_answers: ContextVar[Iterator[list] | None] = ContextVar("answers", default=None)


def _added(shares: list[Spread]) -> list[Any]:
    return shares[0].store.add(shares)


def _run(held: dict, *inputs: Any, names: list, steps: list, kept: list) -> dict:
    values = held | dict(zip(names, inputs, strict=True))
    for (name, work, arguments), last_used in steps:
        values[name] = work(*(values[a] if isinstance(a, _Name) else a for a in arguments))
        for finished in last_used:
            del values[finished]
    return {name: values[name] for name in kept}


def _nothing(block: Any) -> dict:
    return {}


def _piece(held: dict, name: _Name) -> Any:
    return held[name]


def _listed_maximum(values: np.ndarray) -> list[float]:
    return [values.max()]
