"""Empirical Bayes Poisson matrix factorization."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from countfactor import priors
from countfactor.checks import require_choice
from countfactor.likelihoods.poisson import Poisson
from countfactor.models import starts
from countfactor.models.arguments import Start, require_non_negative
from countfactor.models.factorization import Factorization
from countfactor.models.maximum_likelihood import batch_nuisance
from countfactor.models.observations import Observations
from countfactor.models.topics import TopicsMixin
from countfactor.solvers.driver import Ascent, Schedule
from countfactor.solvers.ebpmf import stages
from countfactor.solvers.ebpmf.axis import Axis
from countfactor.solvers.ebpmf.beliefs import Beliefs, Priors
from countfactor.solvers.ebpmf.lines import Lines, Solution
from countfactor.solvers.ebpmf.moves import Moves
from countfactor.solvers.ebpmf.sweeps import Fit, Sweeps, improved_multipliers
from countfactor.solvers.parameters import Parameters
from countfactor.solvers.projection import solve_rows
from countfactor.solvers.scaling import balanced

# Newton iterations on the likelihood, which converge far sooner than sweeps, begin every fit.
_NEWTON_ITERATIONS, _NEWTON_ITERATIONS_FROM_INIT, _NEWTON_STEPS_PER_ROW = 30, 10, 4
_NEW_BATCH_ROUNDS = 12


@dataclass(eq=False, repr=False)
class EBPMF(TopicsMixin, Factorization):
    """x ~ Poisson(Σₖ lₖfₖ), with a prior learnt for each factor's rows and for its columns.

    `embedding_` and `components_` are posterior means.

    Parameters
    ----------
    n_components : int or "auto"
        The most factors.
    prior : name, `cf.priors.PoissonMeansPrior`, or a pair of them for rows and columns
        "point_gamma", "gamma", "gamma_mixture" or "point_mass".
    prune : bool
        Merge or drop factors whenever that raises the ELBO.
    background : bool
        Give each row and each column a scale that all factors share, so that the priors
        describe departures from it. See `departures`.

    Attributes
    ----------
    elbo_ : float
    embedding_sd_, components_sd_ : posterior standard deviations
    embedding_mean_log_, components_mean_log_ : posterior means of logarithms; −∞ at a null entry
    embedding_priors_, components_priors_ : a fitted prior for each factor
    sample_background_, feature_background_ : arrays of length n and p, or None
    batch_multipliers_ : batches × p, or None

    See `Factorization` for the shared parameters and attributes.
    """

    _: KW_ONLY
    prior: Any = "point_gamma"
    prune: bool = True
    background: bool = False

    if TYPE_CHECKING:
        embedding_priors_: Priors = field(init=False)
        components_mean_log_: np.ndarray = field(init=False)
        sample_background_: Any = field(init=False)
        feature_background_: Any = field(init=False)
        batch_multipliers_: Any = field(init=False)

    def departures(self) -> tuple[np.ndarray, np.ndarray]:
        """`embedding_` and `components_`, each divided by its background."""
        check_is_fitted(self)
        if self.sample_background_ is None:
            raise ValueError("There are no departures without a fit with background=True.")
        return (
            self.embedding_ / self.sample_background_[:, None],
            self.components_ / self.feature_background_,
        )

    def log_probability_at(
        self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, *, extra_mean: Any = 0.0
    ) -> np.ndarray:
        mean = self.expected_at(rows, columns) + extra_mean
        return Poisson().log_probability(np.asarray(x, dtype=np.float64), mean, None)

    def _check_settings(self) -> None:
        super()._check_settings()
        self._families()
        require_choice("prune", self.prune, (True, False, np.True_, np.False_))
        require_choice("background", self.background, (True, False, np.True_, np.False_))

    def _families(self) -> tuple[Any, Any]:
        paired = isinstance(self.prior, tuple | list) and len(self.prior) == 2
        rows, columns = self.prior if paired else (self.prior, self.prior)
        kind = priors.PoissonMeansPrior
        return priors.resolve(rows, kind), priors.resolve(columns, kind)

    def _sweeps(self, data: Observations, dtype: type) -> Sweeps:
        batches: Any = next(iter(batch_nuisance(data, Poisson())), None)
        return Sweeps(
            data.marginals, dtype, data.size_factors, self._families(), self.background, batches
        )

    def _ascend(
        self, data: Observations, init: Start | None, rng: np.random.Generator, schedule: Schedule
    ) -> Ascent:
        sweeps, rank = self._sweeps(data, data.dtype), int(self.n_components)
        moves = Moves(sweeps, partial(starts.plain_newton, data, Poisson()))
        if init is None:
            point = starts.poisson_start(data, rank, rng, _NEWTON_ITERATIONS)
        else:
            require_non_negative(init)
            point = starts.floored(data, starts.with_data(data, *init))
            point = starts.floored(data, balanced(point)).astype(data.dtype)
            point = moves.newton_at(rank).run(
                point, min(self.max_iter, _NEWTON_ITERATIONS_FROM_INIT)
            )
        start = sweeps.start(starts.floored(data, balanced(point)))
        return stages.ascend(moves, start, schedule, prune=self.prune)

    def _results(self, data: Observations, ascent: Ascent, *, reorder: bool) -> dict[str, Any]:
        fit: Fit = ascent.best
        rows, columns = fit.rows, fit.columns
        if reorder:
            order = np.argsort(-(rows.mean * fit.row_exposure).sum(axis=1), kind="stable")
            rows, columns = rows.take_factors(order), columns.take_factors(order)
        if ascent.objectives:
            # Solved as `transform` would solve them, the rows agree with it.
            lines = Lines.facing(
                Axis(data.passes, data.dtype, data.size_factors, fit.multipliers), columns
            )
            rows = (
                _solved(data, lines, rows.priors, self.background)
                .unless_worse(lines.judged(rows))
                .beliefs
            )
        elbo = self._sweeps(data, np.float64).evaluated(rows, columns, fit.multipliers).objective
        return {
            "objective": elbo,
            "elbo_": elbo,
            "embedding_": rows.mean.T.copy(),
            "embedding_sd_": np.sqrt(rows.variance.T, order="C"),
            "embedding_mean_log_": rows.mean_log.T.copy(),
            "embedding_priors_": rows.priors,
            "sample_background_": rows.background,
            "components_": columns.mean.copy(),
            "components_sd_": np.sqrt(columns.variance),
            "components_mean_log_": columns.mean_log.copy(),
            "components_priors_": columns.priors,
            "feature_background_": columns.background,
            "batch_multipliers_": fit.multipliers,
        }

    def _embed(self, data: Observations, features: np.ndarray) -> np.ndarray:
        return self._projected(data, features).rows.factors

    def _score(self, data: Observations, features: np.ndarray) -> float:
        placed = data.passes.place(self._projected(data, features))
        return -data.passes.total(Poisson(), placed) - data.marginals.log_factorials

    def _projected(self, data: Observations, features: np.ndarray) -> Parameters:
        """Rows without labels take multipliers of 1, and new batches get their own."""
        mean, mean_log = self.components_[:, features], self.components_mean_log_[:, features]
        unused = np.empty(0)
        columns = Beliefs((), unused, mean, unused, mean_log, unused)
        axis = Axis(data.passes, data.dtype, data.size_factors)
        known = 0 if self.batch_labels_ is None else len(self.batch_labels_)
        if data.batch_labels is not None:
            multipliers = np.ones((len(data.batch_labels), len(features)))
            if known:
                multipliers[:known] = self.batch_multipliers_[:, features]
            axis = replace(axis, multipliers=multipliers)

        def solved(axis: Axis) -> Beliefs:
            background = self.sample_background_ is not None
            return _solved(
                data, Lines.facing(axis, columns), self.embedding_priors_, background
            ).beliefs

        batches: Any
        for batches in batch_nuisance(data, Poisson(), known) * _NEW_BATCH_ROUNDS:
            axis = replace(
                axis, multipliers=improved_multipliers(batches, axis, solved(axis), columns)
            )
        return axis.parameters(solved(axis).mean.T.copy(), mean.T.copy())

    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scale: Any = 1.0 if self.size_factors_ is None else self.size_factors_[rows]
        if self.batch_codes_ is not None:
            scale = scale * self.batch_multipliers_[self.batch_codes_[rows], columns]
        return scale * eta


def _solved(data: Observations, lines: Lines, row_priors: Priors, background: bool) -> Solution:
    rank, axis = len(row_priors), lines.axis
    rule = starts.non_negative_rule(data, Poisson(), rank)
    even = lines.observed / np.maximum(lines.exposure.sum(axis=0), 1e-300)
    tables = np.repeat(even[:, None], rank, axis=1), lines.other.mean.T
    placed = axis.place(
        *(np.ascontiguousarray(np.maximum(t, rule.floor), axis.dtype) for t in tables)
    )
    rows = data.passes.map_rows(
        solve_rows, placed, likelihood=Poisson(), rule=rule, most_steps=_NEWTON_STEPS_PER_ROW
    )
    point = data.passes.collect(replace(placed, rows=rows)).rows.factors
    dense = lines.solved(lines.start(row_priors, point, background))
    return lines.solved(lines.with_nulls(dense))
