"""A matrix as a linear operator."""

from dataclasses import dataclass

import numpy as np

from countfactor.backends.interface import Backend
from countfactor.data.block import Block
from countfactor.data.matrix import Matrix


@dataclass(frozen=True)
class Products:
    """Float64 products with the stored values. Missing entries are zeros; weights are ignored."""

    matrix: Matrix
    backend: Backend

    def times(self, table: np.ndarray) -> np.ndarray:
        """X @ table, for a p × k table."""
        matrix = self.matrix
        return matrix.join(
            matrix.runner.map(_times, matrix.blocks, table=table, backend=self.backend)
        )

    def transposed_times(self, table: np.ndarray) -> np.ndarray:
        """Xᵀ @ table, for an n × k table."""
        matrix = self.matrix
        return matrix.runner.total(
            _transposed_times, matrix.blocks, matrix.split(table), backend=self.backend
        )


def _times(block: Block, table: np.ndarray, backend: Backend) -> np.ndarray:
    return backend.to_host(backend.product(block.by_row, backend.to_device(table)))


def _transposed_times(block: Block, table: np.ndarray, backend: Backend) -> np.ndarray:
    return backend.to_host(backend.product(block.by_column, backend.to_device(table)))
