"""Blocks that live on the workers of a Dask cluster."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from distributed import Client, Future, default_client

from countfactor.data.block import MemoryBlock
from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix
from countfactor.data.pieces import pieces, runs_of_equal_cost
from countfactor.data.runner import PerBlock, Runner
from countfactor.data.validation import Places, numeric

_FAN_IN, _FEW_BLOCKS = 4, 16
# The number of blocks is a multiple of this where the chunks allow, to share out evenly. It does
# not follow the cluster's size, so that the answer does not either.
_BLOCK_MULTIPLE = 8


class _Sealed:
    """A value that Dask passes on as it is, without searching it for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _opened(sealed: _Sealed) -> Any:
    return sealed.value


def _call(job: _Sealed, *arguments: Any) -> Any:
    work, shared = job.value
    return work(*arguments, **shared)


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class ClusterRunner(Runner):
    """Values are futures. Nothing is scattered, so whatever a lost worker held can be remade."""

    client: Client
    # The worker that each block belongs on. Without it, a block that an idle worker once took
    # would stay there, and every later pass would wait for the one with more blocks.
    homes: WeakKeyDictionary[Future, str] = field(default_factory=WeakKeyDictionary)
    resident = False

    def derive(self, work: Callable[..., Entries], *each: PerBlock, **shared: Any) -> PerBlock:
        return self.map(MemoryBlock, self.map(work, *each, **shared))

    def map(self, work: Callable[..., Any], *each: PerBlock, **shared: Any) -> PerBlock:
        job: Any = _Sealed((work, shared))
        if len(each[0]) > _FEW_BLOCKS:
            # One task holds what the blocks share, so that it travels to each worker once.
            job = self.client.submit(_same, job, pure=False)
        tasks = [(job, *arguments) for arguments in zip(*each, strict=True)]
        homes = [self.homes.get(first) if isinstance(first, Future) else None for first in each[0]]
        return self.submit(_call, tasks, homes, work.__name__)

    def submit(self, work: Any, tasks: list[tuple], homes: list[Any], name: str) -> list[Future]:
        """Run `work` on each tuple of arguments, at its home if that worker is still there."""
        futures: dict[int, Future] = {}
        for home in dict.fromkeys(homes):
            places = [place for place, wanted in enumerate(homes) if wanted == home]
            hint = {"workers": home, "allow_other_workers": True} if home else {}
            arguments = zip(*(tasks[place] for place in places), strict=True)
            submitted = self.client.map(work, *map(list, arguments), pure=False, key=name, **hint)
            futures.update(zip(places, submitted, strict=True))
            self.homes.update(dict.fromkeys(submitted if home else [], home))
        return [futures[place] for place in range(len(tasks))]

    def total(
        self, work: Callable[..., Any], *each: PerBlock, then: Any = None, **shared: Any
    ) -> Any:
        parts = self.map(work, *each, **shared)
        while len(parts) > _FAN_IN:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = self.client.map(_added, groups, pure=False)
        return self.client.submit(_added, parts, _Sealed(then or _same), pure=False).result()

    def scatter(self, values: Sequence[Any]) -> PerBlock:
        return self.client.map(_opened, [_Sealed(value) for value in values], pure=False)

    def gather(self, values: PerBlock) -> list[Any]:
        return self.client.gather(list(values))


def _added(parts: list[Any], then: _Sealed | None = None) -> Any:
    found = reduce(operator.add, parts)
    return found if then is None else then.value(found)


def active_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def cluster_matrix(
    client: Client, X: Any, weights: Any, places: Places, block_entries: int, *, signed: bool
) -> Matrix:
    """Validate a Dask array of whole rows on the workers, and join its chunks into blocks."""
    runner, edges = ClusterRunner(client), np.cumsum([0, *X.chunks[0]])
    spans = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
    if hasattr(weights, "rechunk"):
        chunk_weights = client.compute(list(weights.rechunk(X.chunks).to_delayed().ravel()))
    else:
        chunk_weights = runner.scatter([weights if weights is None else weights[s] for s in spans])
    chunks = client.compute(list(X.to_delayed().ravel()))
    runs = runner.map(
        _validated, chunks, chunk_weights, edges[:-1].tolist(), places=places, signed=signed
    )
    del chunks, chunk_weights
    cost = np.cumsum([0, *runner.gather(runner.map(_cost, runs))])
    count = _BLOCK_MULTIPLE * np.ceil(cost[-1] / (_BLOCK_MULTIPLE * block_entries))
    groups = runs_of_equal_cost(cost, cost[-1] / count + 1)
    workers = sorted(client.nthreads()) or [None]
    # Neighbouring blocks share a worker, so the first levels of a sum need no network.
    homes = [workers[place * len(workers) // len(groups)] for place in range(len(groups))]
    blocks = runner.submit(_joined, [(runs[group],) for group in groups], homes, "block")
    rows = [np.arange(edges[group.start], edges[group.stop]) for group in groups]
    return Matrix(X.shape, blocks, rows, runner, places.sample_names, places.feature_names)


def _validated(chunk: Any, weights: Any, first_row: int, places: Places, signed: bool) -> Entries:
    weights = None if weights is None else numeric(weights)
    return Entries.stack(
        [*pieces(numeric(chunk), weights, places, signed=signed, first_row=first_row)]
    )


def _cost(entries: Entries) -> int:
    return len(entries.values) + entries.shape[0]


def _joined(runs: list[Entries]) -> MemoryBlock:
    return MemoryBlock(Entries.stack(runs))
