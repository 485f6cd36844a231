"""What the maximum-likelihood estimators with non-negative factors share."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from countfactor.backends.step_rule import StepRule
from countfactor.checks import require_number
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.models import starts
from countfactor.models.arguments import Start, require_non_negative
from countfactor.models.maximum_likelihood import MaximumLikelihood
from countfactor.models.observations import Observations
from countfactor.solvers.newton import Detour, Newton
from countfactor.solvers.parameters import Columns, Parameters
from countfactor.solvers.scaling import balanced, factor_sums, least_penalised


@dataclass(eq=False, repr=False)
class NonNegative(MaximumLikelihood):
    """Maximises the log-likelihood less l1·Σ|v| + ½·l2·Σv², over the entries v of both factors.

    Without a penalty, each factor has the same mean in `embedding_` as in `components_`.
    """

    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0

    def _check_settings(self) -> None:
        super()._check_settings()
        require_number("l1", self.l1)
        require_number("l2", self.l2)

    def _rules(self, data: Observations, rank: int) -> tuple[StepRule, StepRule]:
        rule = starts.non_negative_rule(data, self._likelihood(), rank, self.l1, self.l2)
        return rule, rule

    def _default_start(self, data: Observations, rng: np.random.Generator) -> Parameters:
        start = starts.searched_start(data, self._likelihood(), int(self.n_components), rng)
        return self._rescaled(data, start)

    def _given_start(self, data: Observations, init: Start) -> Parameters:
        require_non_negative(init)
        # A factor that is wholly zero has no scale to balance.
        tables = (np.where(table.any(axis=0), table, starts.floor(data)) for table in init)
        return self._rescaled(data, starts.with_data(data, *tables))

    def _rescaled(self, data: Observations, parameters: Parameters) -> Parameters:
        if self.l1 or self.l2:
            return starts.floored(data, least_penalised(parameters, self.l1, self.l2))
        return starts.floored(data, balanced(parameters))

    def _detour(self, data: Observations, newton: Newton) -> Detour:
        if self.l1 or self.l2:
            # Alternating steps move the scale between the two sides only slowly.
            collect = data.passes.collect
            return lambda state: newton.start(self._rescaled(data, collect(state.placed)))
        return starts.rare_detour(data, newton)

    def _surrogate(self, data: Observations) -> Likelihood | None:
        """A likelihood close to this one, whose cost follows the nonzeros, to fit first."""
        return None

    def _start_takes_detour(self, data: Observations) -> bool:
        return self._surrogate(data) is not None and not (self.l1 or self.l2)

    def _fresh_rows(self, data: Observations, columns: Columns) -> np.ndarray:
        """An equal share of the row's total for each factor that has any features."""
        sums = factor_sums(columns.factors)
        alive = sums > 1e-4 * sums.max()
        shares = np.where(alive, self._linear_total(data) / (alive.sum() * sums), 0)
        return np.maximum(np.outer(self._linear_depths(data), shares), starts.floor(data))

    def _linear_total(self, data: Observations) -> float:
        """The sum of η along an average row."""
        return data.feature_means.sum()

    def _linear_depths(self, data: Observations) -> np.ndarray:
        """The sum of η along each row, over `_linear_total`."""
        return data.relative_depths

    def _normalised(self, data: Observations, parameters: Parameters, reorder: bool) -> Parameters:
        parameters = self._rescaled(data, parameters)
        if not reorder:
            return parameters
        rows, columns = parameters.tables
        order = np.argsort(-factor_sums(rows) * factor_sums(columns), kind="stable")
        return parameters.with_factors(rows.take(order, axis=1), columns.take(order, axis=1))
