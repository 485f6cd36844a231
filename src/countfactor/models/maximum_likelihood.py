"""What the maximum-likelihood estimators share: a likelihood, run through the Newton solver."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from countfactor.backends.interface import Side
from countfactor.backends.step_rule import StepRule
from countfactor.likelihoods.likelihood import Likelihood
from countfactor.models.arguments import Start
from countfactor.models.factorization import Factorization
from countfactor.models.observations import Observations
from countfactor.models.starts import batch_ratios
from countfactor.solvers.driver import Ascent, Pace, Schedule, climb
from countfactor.solvers.multipliers import Multipliers
from countfactor.solvers.newton import Detour, Newton, Nuisance
from countfactor.solvers.parameters import Columns, Parameters, Placed
from countfactor.solvers.projection import settle_rows, solve_rows

# Rounds of solving new rows and then their batches' multipliers or their dispersions.
_NUISANCE_ROUNDS = 12
# After a sample has converged, what is left settles fastest with a gentle push.
_NEARLY_THERE = Pace(planned=0.4, ceiling=0.7)


@dataclass(eq=False, repr=False)
class MaximumLikelihood(Factorization):
    """Adds `log_likelihood_` and `batch_multipliers_` (batches × p, or None) to the contract."""

    if TYPE_CHECKING:
        batch_multipliers_: Any = field(init=False)
        log_likelihood_: float = field(init=False)

    @abstractmethod
    def _likelihood(self) -> Likelihood: ...

    @abstractmethod
    def _rules(self, data: Observations, rank: int) -> tuple[StepRule, StepRule]:
        """How the rows step, and how the columns do."""

    @abstractmethod
    def _default_start(self, data: Observations, rng: np.random.Generator) -> Parameters: ...

    @abstractmethod
    def _given_start(self, data: Observations, init: Start) -> Parameters: ...

    @abstractmethod
    def _fresh_rows(self, data: Observations, columns: Columns) -> np.ndarray:
        """Where each row starts when it is solved on its own."""

    @abstractmethod
    def _normalised(self, data: Observations, parameters: Parameters, reorder: bool) -> Parameters:
        """The same fit, in the scale and order that users get."""

    def _detour(self, data: Observations, newton: Newton) -> Detour:
        return None

    def _start_takes_detour(self, data: Observations) -> bool:
        return False

    def _nuisances(self, data: Observations) -> tuple[Nuisance, ...]:
        return batch_nuisance(data, self._likelihood())

    def _objective(self, data: Observations) -> Callable[[float], float]:
        """From the summed loss to the log-likelihood, less any penalty."""
        constant = data.marginals.log_factorials
        return lambda loss: -loss - constant

    def _newton(self, data: Observations, rank: int) -> Newton:
        likelihood, rules = self._likelihood(), self._rules(data, rank)
        return Newton(data.passes, likelihood, *rules, self._objective(data), self._nuisances(data))

    def _attributes(self, data: Observations, parameters: Parameters) -> dict[str, Any]:
        return {
            "embedding_": parameters.rows.factors,
            "components_": np.ascontiguousarray(parameters.columns.factors.T),
            "batch_multipliers_": parameters.columns.multipliers,
        }

    def _columns(self, features: np.ndarray) -> Columns:
        """Undo `_attributes` for some features, leaving out the multipliers."""
        return Columns(np.ascontiguousarray(self.components_.T[features]))

    def _ascend(
        self, data: Observations, init: Start | None, rng: np.random.Generator, schedule: Schedule
    ) -> Ascent:
        newton = self._newton(data, int(self.n_components))
        detour, pace = self._detour(data, newton), Pace()
        if init is not None:
            start = self._given_start(data, init)
        else:
            sample = data.sample(rng, least_rows=200 * int(self.n_components))
            start = self._default_start(sample, rng)
            if sample is not data:
                start, pace = self._extended(data, sample, start), _NEARLY_THERE
            elif self._start_takes_detour(data):
                detour = None
        state = newton.start(start.astype(data.dtype))
        if not np.isfinite(state.objective):
            raise ValueError("The start's fitted means overflow; use smaller values in init.")
        return climb(newton.advance, Ascent(state, pace), schedule, detour)

    def _extended(self, data: Observations, sample: Observations, start: Parameters) -> Parameters:
        """Converge on a sample of the rows, then solve all of them against its columns."""
        rank = int(self.n_components)
        fitted = self._newton(sample, rank).run(start.astype(sample.dtype), 100, tol=1e-5)
        shares = fitted.rows.dispersion
        if shares is not None:
            shares = np.full(data.matrix.shape[0], np.exp(np.log(shares).mean()))
        side = Side(self._fresh_rows(data, fitted.columns), data.size_factors, shares)
        placed = data.passes.place(Parameters(side, fitted.columns).astype(data.dtype))
        return data.passes.collect(self._solved(data, placed, rank, most_steps=4))

    def _results(self, data: Observations, ascent: Ascent, *, reorder: bool) -> dict[str, Any]:
        passes, newton = data.passes, self._newton(data, int(self.n_components))
        parameters = self._normalised(data, passes.collect(ascent.best.placed), reorder)
        placed = passes.place(parameters)
        if ascent.objectives and self._settles_rows():
            # Solved as `transform` would solve them, the rows agree with it.
            fresh: np.ndarray = self._fresh_rows(data, parameters.columns).astype(data.dtype)
            rows = passes.map_rows(
                settle_rows,
                placed,
                passes.matrix.split(fresh),
                likelihood=newton.likelihood,
                rule=newton.row_rule,
            )
            placed = replace(placed, rows=rows)
        placed = passes.in_float64(placed)
        loss = passes.total(newton.likelihood.exact(), placed)
        results = self._attributes(data, passes.collect(placed))
        results.update(self._evidence(data, placed, loss))
        if newton.likelihood.exact() == newton.likelihood:
            penalty = newton.penalty(placed) + sum(ascent.best.nuisance_losses)
            results["objective"] = newton.objective_of(loss + penalty)
        return results

    def _settles_rows(self) -> bool:
        return True

    def _evidence(self, data: Observations, placed: Placed, loss: float) -> dict[str, Any]:
        return {"log_likelihood_": self._log_likelihood(data, placed, loss)}

    def _log_likelihood(self, data: Observations, placed: Placed, loss: float) -> float:
        return -loss - data.marginals.log_factorials

    def _embed(self, data: Observations, features: np.ndarray) -> np.ndarray:
        return self._embedding(data.passes.collect(self._projected(data, features)).rows.factors)

    def _embedding(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def _score(self, data: Observations, features: np.ndarray) -> float:
        placed = self._projected(data, features)
        loss = data.passes.total(self._likelihood().exact(), placed)
        return self._log_likelihood(data, placed, loss)

    def _projected(self, data: Observations, features: np.ndarray) -> Placed:
        placed = data.passes.place(self._new_parameters(data, features))
        nuisances = self._new_nuisances(data)
        for _ in range(_NUISANCE_ROUNDS if nuisances else 0):
            placed = self._solved(data, placed, self.n_components_, most_steps=3)
            for nuisance in nuisances:
                placed = nuisance.improved(data.passes, placed, 1.0)
        return self._solved(data, placed, self.n_components_)

    def _new_parameters(self, data: Observations, features: np.ndarray) -> Parameters:
        multipliers = known_multipliers(data, self.batch_multipliers_, features)
        columns = replace(self._columns(features), multipliers=multipliers)
        return Parameters(Side(self._fresh_rows(data, columns), data.size_factors), columns)

    def _new_nuisances(self, data: Observations) -> tuple[Nuisance, ...]:
        known = 0 if self.batch_labels_ is None else len(self.batch_labels_)
        return batch_nuisance(data, self._likelihood(), known)

    def _solved(self, data: Observations, placed: Placed, rank: int, **options: int) -> Placed:
        rule, likelihood = self._rules(data, rank)[0], self._likelihood()
        rows = data.passes.map_rows(solve_rows, placed, likelihood=likelihood, rule=rule, **options)
        return replace(placed, rows=rows)

    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._likelihood().mean(eta, scale_at(self, rows, columns))

    def _dispersion_at(self, rows: np.ndarray, columns: np.ndarray) -> Any:
        return None

    def log_probability_at(
        self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, *, extra_mean: Any = 0.0
    ) -> np.ndarray:
        mean, x = self.expected_at(rows, columns) + extra_mean, np.asarray(x, dtype=np.float64)
        return self._likelihood().log_probability(x, mean, self._dispersion_at(rows, columns))


def scale_at(model: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
    """A fitted model's size factors times its batches' multipliers."""
    scale = 1.0 if model.size_factors_ is None else model.size_factors_[rows]
    if model.batch_codes_ is None:
        return scale
    return scale * model.batch_multipliers_[model.batch_codes_[rows], columns]


def known_multipliers(data: Observations, known: Any, features: np.ndarray) -> np.ndarray | None:
    """For new rows. A batch that was not fitted starts at its ratio to the fitted means."""
    if data.batch_labels is None:
        return None
    multipliers = batch_ratios(data, new=True)
    if known is not None:
        multipliers[: len(known)] = known[:, features]
    return multipliers


def batch_nuisance(
    data: Observations, likelihood: Likelihood, known: int | None = None
) -> tuple[Nuisance, ...]:
    """The batches' multipliers; for new rows, those beyond the first `known`, if there are any."""
    if data.batch_labels is None or len(data.batch_labels) == known:
        return ()
    unit = data.typical_value if likelihood.scale_power > 1 else min(1.0, data.typical_value)
    return (Multipliers(likelihood, unit or 1.0, known),)
