"""Where the blocks of a matrix live, and how work on them is run."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

from countfactor.data.block import Block, MemoryBlock
from countfactor.data.entries import Entries

# One value for each block, kept beside that block. Only the runner may look inside.
PerBlock: TypeAlias = Sequence[Any]


class Runner:
    """Runs work on blocks in this process, one after another. Subclasses move it elsewhere.

    Work must be a pure function, so that it can be repeated after a failure.
    """

    # Whether every block can be read at once, here, without waiting for a disk.
    resident = True
    # The bytes that work on the blocks may take in this process, if the user has said.
    memory_limit: int | None = None

    def keeper(self) -> Callable[[Entries], Block]:
        """A function that makes the blocks of one new matrix, where this runner keeps them."""
        return MemoryBlock

    def derive(self, work: Callable[..., Entries], *each: PerBlock, **shared: Any) -> PerBlock:
        """Like `map`, keeping each result as a block."""
        keep = self.keeper()
        return self.map(lambda *args: keep(work(*args, **shared)), *each)

    def map(self, work: Callable[..., Any], *each: PerBlock, **shared: Any) -> PerBlock:
        return [work(*args, **shared) for args in zip(*each, strict=True)]

    def total(
        self, work: Callable[..., Any], *each: PerBlock, then: Any = None, **shared: Any
    ) -> Any:
        """The sum of the results, always added in the same order, or `then` of that sum."""
        results = (work(*args, **shared) for args in zip(*each, strict=True))
        found = reduce(operator.add, results)
        return found if then is None else then(found)

    def scatter(self, values: Sequence[Any]) -> PerBlock:
        return list(values)

    def gather(self, values: PerBlock) -> list[Any]:
        return list(values)
