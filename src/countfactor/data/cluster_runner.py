"""Running work on the blocks that the workers of a Dask cluster hold."""

import operator
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import dask
from distributed import Client, Future

from countfactor.data.block import MemoryBlock
from countfactor.data.entries import Entries
from countfactor.data.runner import PerBlock, Runner

_FAN_IN, _FEW_TASKS = 4, 16


@dataclass(frozen=True, eq=False)
class Held:
    """A value on a worker: a future's result, or the item at `place` of that."""

    future: Future
    place: int | None = None
    # The worker that it belongs on. Without this, a block that an idle worker once took would
    # stay there, and every later pass would wait for the one with more blocks.
    home: str | None = None


@dataclass(frozen=True)
class ClusterRunner(Runner):
    """Values are `Held`. Those that one task made go through every later task together.

    Nothing is scattered, so whatever a lost worker held can be remade.
    """

    client: Client
    resident = False

    def derive(self, work: Callable[..., Entries], *each: PerBlock, **shared: Any) -> PerBlock:
        return self.map(MemoryBlock, self.map(work, *each, **shared))

    def map(self, work: Callable[..., Any], *each: PerBlock, **shared: Any) -> PerBlock:
        calls = list(zip(*each, strict=True))
        return self.call(partial(work, **shared), calls, *_beside(each))

    def call(
        self, work: Any, calls: list[tuple], tasks: list[list[int]], homes: list[Any]
    ) -> list[Held]:
        """`work` of each tuple of arguments. A task makes the calls that it lists, at its home."""
        futures = self._submit(_listed, work, calls, tasks, homes)
        held = {
            call: Held(future, place, home)
            for task, future, home in zip(tasks, futures, homes, strict=True)
            for place, call in enumerate(task)
        }
        return [held[call] for call in range(len(calls))]

    def total(
        self, work: Callable[..., Any], *each: PerBlock, then: Any = None, **shared: Any
    ) -> Any:
        calls = list(zip(*each, strict=True))
        parts = self._submit(_branches, partial(work, **shared), calls, *_beside(each))
        while len(parts) > _FAN_IN:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = self.client.map(_Branches.joined, groups, pure=False)
        return self.client.submit(_finished, parts, _Sealed(then), pure=False).result()

    def scatter(self, values: Sequence[Any]) -> PerBlock:
        sealed = [_Sealed(value) for value in values]
        return [Held(future) for future in self.client.map(_opened, sealed, pure=False)]

    def gather(self, values: PerBlock) -> list[Any]:
        futures, (found,) = _unbound([tuple(values)])
        return _bound(found, self.client.gather(futures))

    def _submit(
        self, combine: Any, work: Any, calls: list[tuple], tasks: list[list[int]], homes: list[Any]
    ) -> list[Future]:
        job: Any = _Sealed((combine, work))
        if len(tasks) > _FEW_TASKS:
            # One task holds what the blocks share, so that it travels to each worker once.
            job = self.client.submit(_same, job, pure=False)
        inputs, plans = [], []
        for task in tasks:
            futures, arguments = _unbound([calls[call] for call in task])
            inputs.append(futures)
            plans.append(_Sealed((task, arguments)))
        name = f"{getattr(work, 'func', work).__name__}-{uuid.uuid4().hex}"
        workers = {f"{name}-{at}": [home] if home else [] for at, home in enumerate(homes)}
        with dask.annotate(workers=workers.get, allow_other_workers=True):
            return self.client.map(_run, [job] * len(tasks), plans, inputs, key=list(workers))


def _beside(each: Sequence[PerBlock]) -> tuple[list[list[int]], list[Any]]:
    """A task for each future of the first argument that has homes, and those homes."""
    values = next((v for v in each if getattr(v[0], "home", None)), each[0])
    tasks: dict[Any, list[int]] = {}
    for call, value in enumerate(values):
        tasks.setdefault(value.future if isinstance(value, Held) else call, []).append(call)
    return list(tasks.values()), [getattr(values[task[0]], "home", None) for task in tasks.values()]


@dataclass(frozen=True)
class _Input:
    """Stands for a `Held` in a task that is given a list of its futures' results."""

    position: int
    place: int | None


def _unbound(calls: list[tuple]) -> tuple[list[Future], list[list]]:
    positions: dict[Future, int] = {}

    def unbound(value: Any) -> Any:
        if not isinstance(value, Held):
            return value
        return _Input(positions.setdefault(value.future, len(positions)), value.place)

    arguments = [[unbound(value) for value in call] for call in calls]
    return list(positions), arguments


def _bound(arguments: list, inputs: list) -> list:
    def bound(value: _Input) -> Any:
        found = inputs[value.position]
        return found if value.place is None else found[value.place]

    return [bound(value) if isinstance(value, _Input) else value for value in arguments]


class _Sealed:
    """A value that Dask passes on as it is, without searching it for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __dask_tokenize__(self) -> str:
        # Otherwise Dask pickles the value to name it.
        return uuid.uuid4().hex


def _opened(sealed: _Sealed) -> Any:
    return sealed.value


def _same(value: Any) -> Any:
    return value


def _run(job: _Sealed, plan: _Sealed, inputs: list) -> Any:
    (combine, work), (task, calls) = job.value, plan.value
    return combine(task, (work(*_bound(arguments, inputs)) for arguments in calls))


def _listed(task: list[int], results: Iterator[Any]) -> list[Any]:
    return list(results)


class _Branches(dict[tuple[int, int], Any]):
    """Sums of whole branches of one binary tree over the blocks, by their first block and size.

    However blocks are shared among tasks, they are then added in one order.
    """

    @classmethod
    def joined(cls, parts: Iterable[dict]) -> Self:
        branches = cls()
        for part in parts:
            for (first, size), total in part.items():
                while (first ^ size, size) in branches:
                    sibling = branches.pop((first ^ size, size))
                    total = sibling + total if first & size else total + sibling
                    first, size = first & ~size, 2 * size
                branches[first, size] = total
        return branches


def _branches(task: list[int], results: Iterator[Any]) -> _Branches:
    return _Branches.joined({(call, 1): found} for call, found in zip(task, results, strict=True))


def _finished(parts: list[_Branches], then: _Sealed) -> Any:
    branches = _Branches.joined(parts)
    found = reduce(operator.add, (branches[key] for key in sorted(branches)))
    return found if then.value is None else then.value(found)
