"""A baseline for each feature in each batch: a factor whose column of L marks the batch's rows."""

from collections.abc import Callable

import numpy as np

from countfactor.priors import Normal
from countfactor.solvers.ebmf.backfit import visit
from countfactor.solvers.ebmf.observed import COLUMNS, Observed
from countfactor.solvers.ebmf.state import Half, Halves, Vector

MOST_BATCHES = 500
_NEW_BATCH_ROUNDS = 12


def given(values: np.ndarray) -> Vector:
    values = values.astype(np.float64)
    return Vector.guess(values, None, values)


def marked(codes: np.ndarray, batches: range) -> list[Vector]:
    if batches.stop > MOST_BATCHES:
        raise ValueError(
            f"batch has {batches.stop:,} different labels; this model's limit is {MOST_BATCHES}."
        )
    return [given(codes == batch) for batch in batches]


def unknown_baseline(length: int) -> Vector:
    return Vector.guess(np.zeros(length), Normal())


def with_new_batches(
    data: Observed, halves: Halves, marks: list[Vector], solved: Callable[[Halves], Half]
) -> Halves:
    """Solve the rows in turn with each new batch's departure from the baseline that it has."""
    rows, columns = solved(halves), halves[COLUMNS]
    first, length = len(rows.vectors), len(columns.noise)
    rows, columns = rows.plus(*marks), columns.plus(*(unknown_baseline(length) for _ in marks))
    for _ in range(_NEW_BATCH_ROUNDS if marks else 0):
        columns = visit(data, (rows, columns), COLUMNS, first)[0][COLUMNS]
        rows = solved((rows, columns))
    return rows, columns
