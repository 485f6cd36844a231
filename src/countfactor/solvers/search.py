"""Ways around the local optima of a non-negative factorization."""

from collections.abc import Callable

import numpy as np

from countfactor.solvers.newton import Iterate, Newton
from countfactor.solvers.parameters import Parameters
from countfactor.solvers.scaling import balanced, factor_sums

# Iterations with the surplus, and pairs tried for each merge. Squared error, whose steps are
# exact, ends as low with less of both.
_EFFORT, _QUADRATIC_EFFORT, _ITERATIONS_PER_MERGE = (10, 8), (5, 2), 2
# A feature is rare if it is in so few rows that each of them bends it towards itself.
_RARE_ROWS, _LEAST_RARE_SHARE = 20, 0.01


def with_surplus(rank: int) -> int:
    """How many factors to start `searched` with."""
    return rank + 3 + min(rank // 12, 3)


def searched(newton_at: Callable[[int], Newton], parameters: Parameters, rank: int) -> Parameters:
    """Fit a start that has a few factors too many, then merge the pairs that cost least.

    A poor optimum usually splits one true factor and joins two others. With spare factors
    nothing has to be joined, and the splits are then easy to find.
    """
    surplus = parameters.rows.factors.shape[1]
    newton = newton_at(surplus)
    iterations, shortlist = _EFFORT if newton.likelihood.curved_by_count else _QUADRATIC_EFFORT
    parameters = newton.run(parameters, iterations)
    for fewer in range(surplus - 1, rank - 1, -1):
        newton = newton_at(fewer)
        parameters = _best_merge(newton, parameters, shortlist)
        if fewer > rank:
            parameters = newton.run(parameters, _ITERATIONS_PER_MERGE)
    return parameters


def merged(rows: np.ndarray, columns: np.ndarray, group: list[int]) -> tuple[np.ndarray, ...]:
    """Replace a group of factors by one, in the place of the first, with the same margins."""
    row_sums, column_sums = factor_sums(rows[:, group]), factor_sums(columns[:, group])
    norm = np.sqrt(row_sums @ column_sums)
    first, kept = group[0], [k for k in range(rows.shape[1]) if k not in group[1:]]
    tables = []
    for table, shares in ((rows, column_sums), (columns, row_sums)):
        tables.append(table.take(kept, axis=1))
        tables[-1][:, kept.index(first)] = table[:, group] @ (shares / norm)
    return tuple(tables)


def merge_candidates(rows: np.ndarray, columns: np.ndarray, count: int) -> list[list[int]]:
    """The pairs of factors that are small and alike on either side, by Hellinger distance."""
    row_sums, column_sums = factor_sums(rows), factor_sums(columns)
    mass = row_sums * column_sums
    cost = np.outer(mass, mass) / np.add.outer(mass, mass)
    for table, sums in ((rows, row_sums), (columns, column_sums)):
        roots = np.sqrt(table / sums.astype(table.dtype))
        cost *= 1 - roots.T @ roots
    pairs = np.transpose(np.triu_indices(len(mass), 1))
    return pairs[np.argsort(cost[tuple(pairs.T)], kind="stable")[:count]].tolist()


def rare_features(support: np.ndarray, totals: np.ndarray, n_rows: int) -> np.ndarray | None:
    """A mask of the rare features, if they hold enough of the counts to matter."""
    rare = support <= min(_RARE_ROWS, n_rows / 50)
    return rare if totals[rare].sum() > _LEAST_RARE_SHARE * totals.sum() else None


def forget_rare(newton: Newton, rare: np.ndarray, state: Iterate) -> Iterate:
    """Spread the rare features over all factors, and let the rows settle without them.

    A document and the words that only it uses hold each other in whichever topic they began in.
    """
    parameters = newton.passes.collect(state.placed)
    rows, columns = parameters.rows.factors, parameters.columns.factors.copy()
    row_sums, common_sums = factor_sums(rows), factor_sums(columns[~rare])
    totals = columns[rare] @ row_sums
    columns[rare] = np.outer(totals / (common_sums @ row_sums), common_sums)
    np.maximum(columns, newton.column_rule.floor, out=columns)
    return newton.with_rows_stepped(newton.start(parameters.with_factors(rows, columns)))


def _best_merge(newton: Newton, parameters: Parameters, shortlist: int) -> Parameters:
    rows, columns = parameters.tables
    passes, best, least = newton.passes, parameters, None
    for pair in merge_candidates(rows, columns, shortlist):
        candidate = parameters.with_factors(*merged(rows, columns, pair))
        loss = passes.total(newton.likelihood, passes.place(candidate))
        if least is None or loss < least:
            best, least = candidate, loss
    return balanced(best)
