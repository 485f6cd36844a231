"""Empirical Bayes matrix factorization."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from countfactor import priors
from countfactor.checks import require_choice, require_number, require_switch
from countfactor.data.block import Block
from countfactor.data.entries import Entries
from countfactor.data.matrix import Matrix
from countfactor.data.spread import RowStore
from countfactor.likelihoods.gaussian import Gaussian
from countfactor.models import ebmf_results, ebmf_start
from countfactor.models.arguments import Start
from countfactor.models.factorization import Factorization
from countfactor.models.observations import Observations
from countfactor.solvers.driver import Ascent, Schedule
from countfactor.solvers.ebmf import baselines
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.noise import STRUCTURES, Noise
from countfactor.solvers.ebmf.observed import ROWS, Observed
from countfactor.solvers.ebmf.search import Search
from countfactor.solvers.ebmf.state import Half, Halves

# Fourth powers of the values must neither overflow nor vanish.
_LEAST_SIZE, _MOST_SIZE = 1e-50, 1e50
# Each factor's prior waits for the one before it, and takes two round trips: this is for ten.
_TRIPS_FOR_PRIORS = 20


@dataclass(frozen=True, kw_only=True)
class _Prepared(Observations):
    """With what every run of the solver shares."""

    normal_values: Matrix
    backfit: Backfit


@dataclass(eq=False, repr=False)
class EBMF(Factorization):
    """x ~ N(Σₖ lₖfₖ, σ²), with a prior learnt for each factor's rows and for its columns.

    `embedding_` and `components_` are posterior means. Size factors multiply the rows' means,
    and each batch adds a baseline to every feature.

    Parameters
    ----------
    n_components : int or "auto"
        The most factors, fixed ones included.
    prior : name, `cf.priors.NormalMeansPrior`, or a pair of them for rows and columns
        A non-negative family makes its side non-negative.
    variance : "feature", "shared", "sample" or "both"
        σ² is one for each column, one in all, one for each row, or a row's times a column's.
    min_sd : float
        A lower bound on every σ.
    start : "auto", "greedy" or "nmf"
        Add factors one at a time, or begin from a quick least-squares NMF. "auto" takes the NMF
        if both priors are non-negative, `backfit` is on, and there is no batch or fixed factor.
    backfit : bool
        Refit all factors together after they have been added.
    prune : bool
        Drop each factor without which the ELBO is hardly lower.
    fixed_embedding, fixed_components : n × q and q × p arrays, or None
        Values of the first factors that are known. NaN marks an entry to be estimated.

    Attributes
    ----------
    elbo_ : float
    embedding_sd_, components_sd_ : posterior standard deviations
    embedding_lfsr_, components_lfsr_ : local false sign rates
    embedding_priors_, components_priors_ : a fitted prior for each factor
    sample_variance_, feature_variance_ : arrays of length n and p, whose product is σ²
    explained_variance_ratio_ : array of length k
    batch_baselines_, batch_baselines_sd_ : batches × p, or None

    See `Factorization` for the shared parameters and attributes.
    """

    _: KW_ONLY
    prior: Any = "point_normal"
    variance: str = "feature"
    min_sd: float | None = None
    start: str = "auto"
    backfit: bool = True
    prune: bool = True
    fixed_embedding: Any = None
    fixed_components: Any = None

    takes_counts = False
    takes_signed = True
    if TYPE_CHECKING:
        embedding_priors_: tuple = field(init=False)
        components_sd_: np.ndarray = field(init=False)
        sample_variance_: np.ndarray = field(init=False)
        feature_variance_: np.ndarray = field(init=False)
        batch_baselines_: Any = field(init=False)
        batch_baselines_sd_: Any = field(init=False)
        least_sample_variance_: float | None = field(init=False)

    def ldf(self, norm: float = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(L, d, F) with (L * d) @ F = `embedding_` @ `components_` and factors of unit norm.

        `norm` is 1, 2 or np.inf, the maximum.
        """
        check_is_fitted(self)
        if isinstance(norm, bool) or norm not in (1, 2, np.inf):
            raise ValueError(f"norm must be 1, 2 or np.inf, not {norm!r}.")
        tables = self.embedding_, self.components_.T
        norms = [np.linalg.norm(table, norm, axis=0) for table in tables]
        rows, columns = (t / np.where(n > 0, n, 1) for t, n in zip(tables, norms, strict=True))
        return rows, norms[0] * norms[1], columns.T

    def log_probability_at(
        self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, *, extra_mean: Any = 0.0
    ) -> np.ndarray:
        mean, x = self.expected_at(rows, columns) + extra_mean, np.asarray(x, dtype=np.float64)
        return Gaussian().log_probability(x, mean, self._variance_at(rows, columns))

    def _check_settings(self) -> None:
        super()._check_settings()
        self._families()
        require_choice("variance", self.variance, STRUCTURES)
        require_choice("start", self.start, ("auto", "greedy", "nmf"))
        require_switch("backfit", self.backfit)
        require_switch("prune", self.prune)
        if self.min_sd is not None and require_number("min_sd", self.min_sd) > _MOST_SIZE:
            raise ValueError(f"min_sd must be at most {_MOST_SIZE:g}, not {self.min_sd!r}.")

    def _families(self) -> tuple[Any, Any]:
        return priors.resolve_pair(self.prior, priors.NormalMeansPrior)

    def _starts_from_nmf(self, alone: bool) -> bool:
        """An NMF knows nothing of baselines or fixed factors, and would repeat them."""
        suits = alone and self.backfit and all(prior.nonnegative for prior in self._families())
        return self.start == "nmf" or (self.start == "auto" and suits)

    def _normal_values(self, data: Observations, fitted: bool) -> tuple[Matrix, np.ndarray | None]:
        """The matrix whose means are η, and any known multiple of each row's precision."""
        matrix, sizes = data.matrix, data.size_factors
        if sizes is None:
            return matrix, None
        return matrix.derive(_divided, matrix.split(sizes)), sizes**2

    def _least_sd(self, data: Observations) -> float:
        return float(self.min_sd or 0.0)

    def _observe(self, X: Any, weights: Any, size_factors: Any, batch: Any) -> Observations:
        data = super()._observe(X, weights, size_factors, batch)
        values, gain = self._normal_values(data, fitted=False)
        summary = data.matrix.summary
        size = np.sqrt(summary.sum_of_squares / (summary.stored - summary.missing))
        if not _LEAST_SIZE < size < _MOST_SIZE:
            raise ValueError(
                f"The values of X are about {size:.0e} in size. Rescale them to lie between "
                f"{_LEAST_SIZE:g} and {_MOST_SIZE:g}."
            )
        observed = Observed.of(values, data.passes.backend, gain)
        backfit = Backfit(observed, Noise.of(observed, self.variance, self._least_sd(data)))
        shared = {part.name: getattr(data, part.name) for part in fields(data)}
        return _Prepared(**shared, normal_values=values, backfit=backfit)

    def _observe_new(
        self, X: Any, weights: Any, size_factors: Any, batch: Any
    ) -> tuple[Observations, np.ndarray]:
        data, features = super()._observe_new(X, weights, size_factors, batch)
        if self.takes_signed and size_factors is None and self.size_factors_ is not None:
            runner = data.matrix.runner
            if runner.total(_count_negative, data.matrix.blocks):
                raise ValueError(
                    "The model was fitted with size_factors, which cannot be worked out from "
                    "rows with negative values. Give size_factors for these rows too."
                )
        return data, features

    def _ascend(
        self, data: Any, init: Start | None, rng: np.random.Generator, schedule: Schedule
    ) -> Ascent:
        families, most, start = self._families(), int(self.n_components), init
        known = ebmf_start.checked_fixed(
            self.fixed_embedding, self.fixed_components, data.matrix, most
        )
        if init is not None:
            ebmf_start.require_signs(init, families)
        elif self._starts_from_nmf(not known and data.batch_labels is None):
            start = ebmf_start.nmf_start(data, data.normal_values, len(known), most, rng)
        backfit = data.backfit
        fit = ebmf_start.started(backfit, data, families, known, start, rng)
        if RowStore.suits(data.matrix, _TRIPS_FOR_PRIORS):
            backfit, fit = backfit.spread(fit)
        # A start that the user chose gains no factors.
        most = ebmf_results.batch_count(data.batch_labels) + most if init is None else 0
        search = Search(backfit, families, most, self.prune, self.backfit, rng)
        return search.run(fit, schedule)

    def _results(self, data: Any, ascent: Ascent, *, reorder: bool) -> dict[str, Any]:
        batches = ebmf_results.batch_count(data.batch_labels)
        results = ebmf_results.attributes(data.backfit, ascent.best, batches, reorder=reorder)
        return results | {"min_sd_": self._least_sd(data)}

    def _embed(self, data: Observations, features: np.ndarray) -> np.ndarray:
        rows = self._projected(data, features)[1][ROWS]
        return rows.means[: self.n_components_].T.copy()

    def _score(self, data: Observations, features: np.ndarray) -> float:
        observed, halves = self._projected(data, features)
        points = tuple(Half(tuple(map(baselines.given, half.means)), half.noise) for half in halves)
        # With points for posteriors, and no priors, the ELBO is the log-likelihood.
        return Backfit(observed, Noise("both", np.zeros(1))).evaluated(points).objective

    def _projected(self, data: Observations, features: np.ndarray) -> tuple[Observed, Halves]:
        values, gain = self._normal_values(data, fitted=True)
        observed = Observed.of(values, data.passes.backend, gain)
        return observed, ebmf_results.projected(self, observed, data, features)

    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        centre = self._centre(eta, rows, columns)
        return centre if self.size_factors_ is None else centre * self.size_factors_[rows]

    def _centre(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.batch_codes_ is None:
            return eta
        return eta + self.batch_baselines_[self.batch_codes_[rows], columns]

    def _variance_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.sample_variance_[rows] * self.feature_variance_[columns]


def _divided(block: Block, sizes: np.ndarray) -> Entries:
    entries = block.by_row
    return entries.with_values(entries.values / np.repeat(sizes, entries.lengths))


def _count_negative(block: Block) -> int:
    return int(np.count_nonzero(block.by_row.values < 0))
