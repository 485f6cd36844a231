"""The two passes that a side needs: the allocation of its counts, and its exposure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from countfactor.backends.formula import Formula, Values, away_from_zero
from countfactor.backends.interface import Backend, Side
from countfactor.data.block import Block
from countfactor.data.matrix import Matrix
from countfactor.data.spread import PerRow, RowStore, rowwise, summed
from countfactor.likelihoods.poisson import Allocation, Exposure
from countfactor.solvers.ebpmf.beliefs import Beliefs
from countfactor.solvers.parameters import Columns, Parameters, Placed, convert
from countfactor.solvers.passes import Passes

# An entry stays above this, so that underflow cannot make it null.
_LEAST_COUNT = 1e-100


@dataclass(frozen=True)
class AuditedAllocation(Allocation):
    """Also sums the counts whose factors are all null, to which `Allocation` is lenient."""

    n_totals = 2

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        value, slope = super().terms(x, eta, scale, dispersion)
        return value, np.where(eta < away_from_zero(eta), x, 0.0), slope


@dataclass(frozen=True)
class Quotients(Allocation):
    """Only the gradient is used."""

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        return x, x / away_from_zero(eta)


class Shares(NamedTuple):
    """For each line: Σ x log Σₖ Bₖ, the counts where Σₖ Bₖ = 0, and Σ x Bₖ / Σₖ Bₖ."""

    log_sum: PerRow
    impossible: PerRow
    counts: PerRow


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of x ~ Poisson(`sizes`[i] · `multipliers`[batch, j] · η)."""

    passes: Passes
    dtype: type
    sizes: PerRow | None = None
    multipliers: np.ndarray | None = None
    of_rows: bool = True
    # Holds whatever has a number for each row, unless that is in this process.
    store: RowStore | None = None

    @property
    def across(self) -> Self:
        return replace(self, of_rows=not self.of_rows)

    def by_block(self, work: Callable[..., Any], *arguments: Any, results: int = 0) -> Any:
        """`rowwise` for `work(axis, *arguments)`, whose axis is over the rows that it is given."""
        if self.store is None:
            return work(self, *arguments)
        passes = self.passes
        block, batch = map(self.store.join, (passes.matrix.blocks, passes.block_batches))
        fields = self.dtype, self.sizes, self.multipliers, self.of_rows
        axis = rowwise(Axis, rowwise(_over_block, block, passes.backend, batch), *fields)
        return rowwise(work, axis, *arguments, results=results)

    def allocate(self, own: Beliefs, other: Beliefs) -> Shares:
        """For Bₖ = exp(E log lₖ + E log fₖ), leaving out both sides' `peak`."""
        return self.share(own.geometric(self.dtype), other.geometric(self.dtype), own.null)

    def share(self, own: PerRow, other: PerRow, null: PerRow | None = None) -> Shares:
        """For B = own · other, each lines × factors."""
        sums, gradient = self._by_line(_sums, AuditedAllocation(), own, other, results=2)
        return Shares(sums.T[0], sums.T[1], rowwise(_counts, own, gradient, null))

    def counts(self, own: PerRow, other: PerRow, null: PerRow | None = None) -> PerRow:
        """`share` without the logarithms."""
        gradient = self._by_line(_sums, Quotients(), own, other)[1]
        return rowwise(_counts, own, gradient, null)

    def exposure(self, other_mean: PerRow) -> PerRow:
        """The other side's means, summed over each line's observed entries."""
        full = self._full_exposure(other_mean)
        if not (self.passes.matrix.summary.weighted or self.multipliers is not None):
            return self._by_line(_for_each_line, full)
        rank = len(other_mean if self.of_rows else full)
        exposure = self._by_line(_weighted_exposure, other_mean, rank)
        # Missing entries are subtracted from the sum over all, which leaves its rounding.
        return exposure * (exposure > 1e-12 * full)

    def place(self, own: PerRow, other: PerRow) -> Placed:
        parameters, to_device = self.parameters(own, other), self.passes.backend.to_device
        if self.store is None:
            return self.passes.place(parameters)
        rows = rowwise(convert, rowwise(Side, parameters.rows.factors, self.sizes), to_device)
        return Placed(self.store.split(rows), convert(parameters.columns, to_device))

    def parameters(self, own: np.ndarray, other: np.ndarray) -> Parameters:
        rows, columns = (own, other) if self.of_rows else (other, own)
        return Parameters(Side(rows, self.sizes), Columns(columns, None, self.multipliers))

    def take_rows(self, rows: np.ndarray) -> Self:
        passes = self.passes
        batches = None if passes.batches is None else passes.batches[rows]
        passes = Passes.over(passes.matrix.take_rows(rows), passes.backend, batches)
        return replace(self, passes=passes, sizes=None if self.sizes is None else self.sizes[rows])

    @property
    def n_lines(self) -> int:
        return self.passes.matrix.shape[0 if self.of_rows else 1]

    def _full_exposure(self, other_mean: PerRow) -> PerRow:
        if self.sizes is not None and not self.of_rows:
            return summed(np.matmul, other_mean, self.sizes[:, None])
        full = summed(np.sum, other_mean, 1)[:, None]
        return full if self.sizes is None else full * self.sizes

    def _by_line(self, work: Callable[..., Any], *arguments: Any, results: int = 0) -> Any:
        """A row's sums lie within its block, while a column's need the whole matrix."""
        if self.of_rows:
            return self.by_block(work, *arguments, results=results)
        return work(self, *arguments)


def _over_block(block: Block, backend: Backend, batch: int) -> Passes:
    shape = block.by_row.shape
    return Passes(Matrix(shape, [block], [np.arange(shape[0])]), backend, np.full(shape[0], batch))


def _sums(axis: Axis, formula: Formula, own: PerRow, other: PerRow) -> tuple[Any, Any]:
    sums = axis.passes.row_sums if axis.of_rows else axis.passes.column_sums
    return sums(formula, axis.place(own, other), order=1)


def _counts(own: np.ndarray, gradient: np.ndarray, null: np.ndarray | None) -> np.ndarray:
    counts = np.ascontiguousarray((own * gradient).T, dtype=np.float64)
    np.maximum(counts, _LEAST_COUNT * counts.any(axis=0), out=counts)
    if null is not None:
        np.copyto(counts, 0.0, where=null)
    return counts


def _for_each_line(axis: Axis, full: np.ndarray) -> np.ndarray:
    return np.broadcast_to(full, (len(full), axis.n_lines)).copy()


def _weighted_exposure(axis: Axis, other_mean: PerRow, rank: int) -> np.ndarray:
    own, other = np.ones((axis.n_lines, rank)), rowwise(np.ascontiguousarray, other_mean.T)
    return np.ascontiguousarray(_sums(axis, Exposure(), own, other)[1].T)
