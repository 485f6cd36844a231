"""Empirical Bayes Poisson matrix factorization."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from countfactor import priors
from countfactor.checks import require_switch
from countfactor.data.spread import RowStore, fetched, summed
from countfactor.likelihoods.poisson import Poisson
from countfactor.models import starts
from countfactor.models.arguments import Start
from countfactor.models.factorization import Factorization
from countfactor.models.maximum_likelihood import batch_nuisance, known_multipliers, scale_at
from countfactor.models.observations import Observations
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.models.topics import TopicsMixin
from countfactor.solvers.driver import Ascent, Schedule
from countfactor.solvers.ebpmf import stages
from countfactor.solvers.ebpmf.axis import Axis
from countfactor.solvers.ebpmf.beliefs import Beliefs, Priors
from countfactor.solvers.ebpmf.lines import Lines, Solution, solved_rows
from countfactor.solvers.ebpmf.moves import Moves
from countfactor.solvers.ebpmf.sweeps import Fit, Sweeps, improved_multipliers
from countfactor.solvers.parameters import Parameters
from countfactor.solvers.scaling import balanced

# Iterations on the likelihood alone cost far less than sweeps, so they begin every fit.
_START_ITERATIONS, _START_TOL = 40, 1e-5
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
        Let the factors describe departures from the rank-one fit: the rows' size factors, which
        are their depths unless given, times the features' means. See `departures`.

    Attributes
    ----------
    elbo_ : float
    embedding_sd_, components_sd_ : posterior standard deviations
    embedding_mean_log_, components_mean_log_ : posterior means of logarithms; −∞ at a null entry
    embedding_priors_, components_priors_ : a fitted prior for each factor
    feature_background_ : array of length p, or None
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
        feature_background_: Any = field(init=False)
        batch_multipliers_: Any = field(init=False)

    def departures(self) -> tuple[np.ndarray, np.ndarray]:
        """The factors without their backgrounds: n × k and k × p."""
        check_is_fitted(self)
        if self.feature_background_ is None:
            raise ValueError("There are no departures without a fit with background=True.")
        return self.embedding_.copy(), self.components_ / self.feature_background_

    def log_probability_at(
        self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, *, extra_mean: Any = 0.0
    ) -> np.ndarray:
        mean = self.expected_at(rows, columns) + extra_mean
        return Poisson().log_probability(np.asarray(x, dtype=np.float64), mean, None)

    def _check_settings(self) -> None:
        super()._check_settings()
        self._families()
        require_switch("prune", self.prune)
        require_switch("background", self.background)

    def _derives_size_factors(self) -> bool:
        return bool(self.background)

    def _families(self) -> tuple[Any, Any]:
        return priors.resolve_pair(self.prior, priors.PoissonMeansPrior)

    def _sweeps(self, data: Observations, dtype: type) -> Sweeps:
        batches: Any = next(iter(batch_nuisance(data, Poisson())), None)
        background = _background(data) if self.background else None
        return Sweeps(
            data.marginals, dtype, data.size_factors, self._families(), background, batches
        )

    def _ascend(
        self, data: Observations, init: Start | None, rng: np.random.Generator, schedule: Schedule
    ) -> Ascent:
        iterations = _START_ITERATIONS if init is None else min(self.max_iter, _START_ITERATIONS)
        likeliest = PoissonNMF(self.n_components)._ascend(
            data, init, rng, Schedule(iterations, _START_TOL)
        )
        point = starts.floored(data, balanced(data.passes.collect(likeliest.best.placed)))
        sweeps = self._sweeps(data, _dtype(data))
        if RowStore.suits(data.matrix):
            sweeps = replace(sweeps, store=RowStore(data.matrix))
        moves = Moves(sweeps, partial(starts.plain_newton, data, Poisson()))
        with np.errstate(invalid="ignore"):
            start = sweeps.start(point)
        if start.objective == -np.inf:
            raise ValueError(f"X has no probability under prior={self.prior!r}.")
        return stages.ascend(moves, start, schedule, prune=self.prune)

    def _results(self, data: Observations, ascent: Ascent, *, reorder: bool) -> dict[str, Any]:
        fit: Fit = ascent.best
        rows, columns = fit.rows.moved(fetched), fit.columns
        if reorder:
            order = np.argsort(-summed(np.sum, fit.rows.mean * fit.row_exposure, 1), kind="stable")
            rows, columns = rows.take_factors(order), columns.take_factors(order)
        if ascent.objectives:
            # Solved as `transform` would solve them, the rows agree with it.
            axis = self._sweeps(data, _dtype(data)).axis(fit.multipliers)
            fitted = Lines.facing(axis, columns).judged(rows)
            rows = _solved(data, axis, columns, rows.priors).unless_worse(fitted).beliefs
        elbo = self._sweeps(data, np.float64).evaluated(rows, columns, fit.multipliers).objective
        return {
            "objective": elbo,
            "elbo_": elbo,
            "embedding_": rows.mean.T.copy(),
            "embedding_sd_": np.sqrt(rows.variance.T, order="C"),
            "embedding_mean_log_": rows.mean_log.T.copy(),
            "embedding_priors_": rows.priors,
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
        mean = self.components_[:, features]
        columns = Beliefs.frozen(mean, self.components_mean_log_[:, features])
        multipliers = known_multipliers(data, self.batch_multipliers_, features)
        axis = Axis(data.passes, _dtype(data), data.size_factors, multipliers)

        def solved(axis: Axis) -> Beliefs:
            return _solved(data, axis, columns, self.embedding_priors_).beliefs

        known = 0 if self.batch_labels_ is None else len(self.batch_labels_)
        new_batches: Any = batch_nuisance(data, Poisson(), known)
        for batches in new_batches * _NEW_BATCH_ROUNDS:
            multipliers = improved_multipliers(batches, axis, solved(axis), columns)
            axis = replace(axis, multipliers=multipliers)
        return axis.parameters(solved(axis).mean.T.copy(), mean.T.copy())

    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return eta * scale_at(self, rows, columns)


def _background(data: Observations) -> np.ndarray:
    """The features' means; one that was never seen gets half of the least.

    Maximising the ELBO over it would hand it to one factor, whose prior becomes a point mass.
    """
    means = data.feature_means
    return np.maximum(means, means[means > 0].min() / 2)


def _dtype(data: Observations) -> type:
    """exp(E log) falls like exp(−1/count), which for fractions can be too small for float32."""
    summary = data.matrix.summary
    return np.float64 if summary.fractional or summary.graded else data.dtype


def _solved(data: Observations, axis: Axis, columns: Beliefs, row_priors: Priors) -> Solution:
    rule = starts.non_negative_rule(data, Poisson(), len(row_priors))
    return solved_rows(axis, columns, row_priors, rule)
