"""Principal components of counts on the log scale (Townes, Hicks, Aryee and Irizarry, 2019)."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from countfactor.backends.blas import serial_blas
from countfactor.backends.step_rule import StepRule
from countfactor.checks import require_choice, require_number, require_switch
from countfactor.likelihoods.log_link import LogNegativeBinomial, LogPoisson
from countfactor.models import starts
from countfactor.models.arguments import Start
from countfactor.models.covariates import Covariates, checked_covariates
from countfactor.models.observations import Observations
from countfactor.models.overdispersed import Overdispersed
from countfactor.models.topics import shares_of_rows
from countfactor.solvers.multipliers import Balance
from countfactor.solvers.newton import Detour, Newton
from countfactor.solvers.parameters import Columns, Parameters
from countfactor.solvers.principal_axes import principal_axes

_POISSON_ITERATIONS, _SWEEPS = 5, 12


@dataclass(eq=False, repr=False)
class GLMPCA(Overdispersed):
    """log mean = log s + `intercept_` + Z @ `coefficients_` + `embedding_` @ `components_`.

    Z holds the covariates, if any. The rows of `components_` are orthonormal. The columns of
    `embedding_` have the decreasing norms `singular_values_`, and are orthogonal to each other,
    to the covariates and to a constant.

    Parameters
    ----------
    family : "poisson" or "negative_binomial"
    use_size_factors : bool
        Whether s is each row's total over the mean total, or 1. `fit` may also be given s.
    penalty : float
        Multiplies the sum of the singular values, which is a ridge on both factors. Without it,
        the factors of a feature that is seen once grow without bound.
    dispersion : as for `NegativeBinomialNMF`, used by that family only.

    See `Factorization` for the shared parameters and attributes.
    """

    _: KW_ONLY
    family: str = "poisson"
    use_size_factors: bool = True
    penalty: float = 1.0

    if TYPE_CHECKING:
        intercept_: np.ndarray = field(init=False)
        coefficients_: np.ndarray = field(init=False)
        covariates_: np.ndarray = field(init=False)
        singular_values_: np.ndarray = field(init=False)

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        weights: Any = None,
        size_factors: Any = None,
        batch: Any = None,
        init: tuple[Any, Any] | None = None,
        covariates: Any = None,
    ) -> Self:
        """As `Factorization.fit`. Each feature gets a coefficient for each of the `covariates`."""
        if self._open_settings():
            per_row = {"size_factors": size_factors, "batch": batch, "covariates": covariates}
            return self._tune(X, init, weights=weights, **per_row)
        started = self._begin()
        data = self._observe(X, weights, size_factors, batch)
        covariates = Covariates.standardised(checked_covariates(covariates, data.matrix))
        return self._fit(replace(data, covariates=covariates), init, started)

    def transform(
        self,
        X: Any,
        *,
        weights: Any = None,
        size_factors: Any = None,
        batch: Any = None,
        covariates: Any = None,
    ) -> np.ndarray:
        """As `Factorization.transform`, with the new rows' covariates if the fit had any."""
        with serial_blas():
            return self._embed(*self._new(covariates, X, weights, size_factors, batch))

    def score(
        self,
        X: Any,
        y: None = None,
        *,
        weights: Any = None,
        size_factors: Any = None,
        batch: Any = None,
        covariates: Any = None,
    ) -> float:
        """As `Factorization.score`, with the new rows' covariates if the fit had any."""
        with serial_blas():
            return self._score(*self._new(covariates, X, weights, size_factors, batch))

    def _new(self, covariates: Any, *arguments: Any) -> tuple[Observations, np.ndarray]:
        data, features = self._observe_new(*arguments)
        covariates = checked_covariates(covariates, data.matrix, len(self.coefficients_))
        return replace(data, covariates=Covariates(covariates)), features

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("family", self.family, ("poisson", "negative_binomial"))
        require_switch("use_size_factors", self.use_size_factors)
        require_number("penalty", self.penalty)

    def _derives_size_factors(self) -> bool:
        return self.use_size_factors

    def _kind(self) -> str | None:
        return None if self.family == "poisson" else super()._kind()

    def _likelihood(self) -> LogPoisson:
        return LogPoisson() if self.family == "poisson" else LogNegativeBinomial()

    def _rules(self, data: Observations, rank: int) -> tuple[StepRule, StepRule]:
        """The rows are [factors, covariates, 1], of which only the factors move."""
        rows = StepRule(rank, rank, l2=self.penalty, sweeps=_SWEEPS)
        known = _design(data).shape[1]
        return rows, replace(rows, free=rank + known, penalised=rank + known - 1)

    def _default_start(self, data: Observations, rng: np.random.Generator) -> Parameters:
        """One Poisson topic more than the rank, mixed on the log scale instead."""
        rank, means = int(self.n_components), data.feature_means
        poisson = starts.poisson_start(data, rank + 1, rng, _POISSON_ITERATIONS)
        shares, rates = starts.mixtures(poisson, means.sum())
        # A tenth of the pooled rate, and one count, keep a topic's zeros from the logarithm.
        pooled = 0.1 * means + 1 / len(shares)
        logs = np.log((rates + pooled[:, None]) / (means + pooled)[:, None])
        shares = shares_of_rows(shares)
        rows, columns = principal_axes(shares - shares.mean(axis=0), logs)
        return self._given_start(data, Start(rows[:, :rank], columns[:, :rank]))

    def _given_start(self, data: Observations, init: Start) -> Parameters:
        """Add the intercepts that give every feature its total."""
        design, passes = _design(data), data.passes
        columns = np.hstack([init.columns, np.zeros((len(init.columns), design.shape[1]))])
        start = starts.with_data(data, np.hstack([init.rows, design]), columns)
        fitted, observed = passes.column_sums(Balance(LogPoisson()), passes.place(start))[0].T
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = np.where(fitted > 0, observed / fitted, data.feature_means)
            columns[:, -1] = np.log(np.maximum(rates, starts.floor(data) ** 2))
        return self._with_dispersion(data, self._normalised(data, start, reorder=True))

    def _detour(self, data: Observations, newton: Newton) -> Detour:
        # Alternating steps move the scale between the two sides only slowly.
        collect = data.passes.collect
        return lambda state: newton.start(self._normalised(data, collect(state.placed), True))

    def _fresh_rows(self, data: Observations, columns: Columns) -> np.ndarray:
        design = _design(data)
        rank = columns.factors.shape[1] - design.shape[1]
        return np.hstack([np.zeros((len(design), rank)), design])

    def _normalised(self, data: Observations, parameters: Parameters, reorder: bool) -> Parameters:
        """Turn the factors to their principal axes, which minimises the ridge.

        Whatever the covariates and the intercept can express is moved to them first.
        """
        rank, dtype = int(self.n_components), parameters.rows.factors.dtype
        rows, columns = (table.astype(np.float64) for table in parameters.tables)
        known = np.linalg.lstsq(rows[:, rank:], rows[:, :rank], rcond=1e-6)[0]
        columns[:, rank:] += columns[:, :rank] @ known.T
        unexplained = rows[:, :rank] - rows[:, rank:] @ known
        rows[:, :rank], columns[:, :rank] = principal_axes(unexplained, columns[:, :rank])
        return parameters.with_factors(rows, columns).astype(dtype)

    def _attributes(self, data: Observations, parameters: Parameters) -> dict[str, Any]:
        rank, covariates = int(self.n_components), _covariates(data)
        rows, columns = self._normalised(data, parameters, reorder=True).tables
        norms = np.linalg.norm(columns[:, :rank], axis=0)
        coefficients = columns[:, rank:-1] / covariates.unit
        return {
            **super()._attributes(data, parameters),
            "embedding_": rows[:, :rank] * norms,
            "components_": (columns[:, :rank] / np.where(norms > 0, norms, 1)).T.copy(),
            "singular_values_": norms**2,
            "covariates_": covariates.values,
            "coefficients_": coefficients.T.copy(),
            "intercept_": columns[:, -1] - (coefficients * covariates.centre).sum(axis=1),
        }

    def _columns(self, features: np.ndarray) -> Columns:
        scaled = self.components_ * np.sqrt(self.singular_values_)[:, None]
        table = np.vstack([scaled, self.coefficients_, self.intercept_]).T[features]
        return replace(super()._columns(features), factors=np.ascontiguousarray(table))

    def _embedding(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : self.n_components_] * np.sqrt(self.singular_values_)

    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        eta = eta + self.intercept_[columns]
        for covariate, coefficients in zip(self.covariates_.T, self.coefficients_, strict=True):
            eta += covariate[rows] * coefficients[columns]
        return super()._mean(eta, rows, columns)


def _covariates(data: Observations) -> Covariates:
    return data.covariates or Covariates(np.empty((data.matrix.shape[0], 0)))


def _design(data: Observations) -> np.ndarray:
    return _covariates(data).design()
