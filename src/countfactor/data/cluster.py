"""Turning a Dask array into blocks on the workers of its cluster."""

from itertools import pairwise
from typing import Any

import numpy as np
from distributed import Client, default_client

from countfactor.data.block import MemoryBlock
from countfactor.data.cluster_runner import ClusterRunner, Held
from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix
from countfactor.data.pieces import pieces, runs_of_equal_cost
from countfactor.data.runner import PerBlock
from countfactor.data.validation import Places, numeric

# The number of blocks is a multiple of this where the chunks allow, to share out evenly. It does
# not follow the cluster's size, so that the answer does not either.
_BLOCK_MULTIPLE = 8
# More would spare the scheduler further, but a lost worker's share could not be spread.
_BLOCKS_PER_TASK = 4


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
        chunk_weights = _computed(client, weights.rechunk(X.chunks))
    else:
        chunk_weights = runner.scatter([weights if weights is None else weights[s] for s in spans])
    chunks = _computed(client, X)
    runs = runner.map(
        _validated, chunks, chunk_weights, edges[:-1].tolist(), places=places, signed=signed
    )
    del chunks, chunk_weights
    cost = np.cumsum([0, *runner.gather(runner.map(_cost, runs))])
    count = _BLOCK_MULTIPLE * np.ceil(cost[-1] / (_BLOCK_MULTIPLE * block_entries))
    groups = runs_of_equal_cost(cost, cost[-1] / count + 1)
    calls = [tuple(runs[group]) for group in groups]
    blocks = runner.call(_joined, calls, *_shared_out(len(groups), client.nthreads()))
    rows = [np.arange(edges[group.start], edges[group.stop]) for group in groups]
    return Matrix(X.shape, blocks, rows, runner, places.sample_names, places.feature_names)


def _computed(client: Client, array: Any) -> PerBlock:
    return [Held(future) for future in client.compute(list(array.to_delayed().ravel()))]


def _shared_out(blocks: int, threads: dict[str, int]) -> tuple[list[list[int]], list[Any]]:
    """Tasks and their homes. Neighbours share a worker, so most of a sum needs no network."""
    slots: list[Any] = [home for home in sorted(threads) for _ in range(threads[home])]
    tasks, homes = [], []
    # Until a cluster has workers, each block goes alone wherever there is room.
    slots = slots or [None] * blocks
    for home, share in zip(slots, np.array_split(np.arange(blocks), len(slots)), strict=True):
        for start in range(0, len(share), _BLOCKS_PER_TASK):
            tasks.append(share[start : start + _BLOCKS_PER_TASK].tolist())
            homes.append(home)
    return tasks, homes


def _validated(chunk: Any, weights: Any, first_row: int, places: Places, signed: bool) -> Entries:
    weights = None if weights is None else numeric(weights)
    return Entries.stack(
        [*pieces(numeric(chunk), weights, places, signed=signed, first_row=first_row)]
    )


def _cost(entries: Entries) -> int:
    return len(entries.values) + entries.shape[0]


def _joined(*runs: Entries) -> MemoryBlock:
    return MemoryBlock(Entries.stack(runs))
