"""The contract that every estimator keeps."""

import os
import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from countfactor.backends import select_backend
from countfactor.backends.blas import serial_blas
from countfactor.checks import require_integer, require_number
from countfactor.data.containers import as_matrix
from countfactor.data.matrix import Matrix
from countfactor.data.memory_limit import require_room_for_factors
from countfactor.data.pieces import PIECE_ENTRIES, runs_of_equal_cost
from countfactor.models.arguments import Start, checked_start, positions
from countfactor.models.feature_matching import match_features, text_names
from countfactor.models.observations import Observations
from countfactor.models.progress import compilation_notice, progress_bar
from countfactor.models.row_arguments import checked_size_factors, coded_batches
from countfactor.models.summary import NotebookSummary
from countfactor.solvers.driver import Ascent, Schedule
from countfactor.solvers.margins import Marginals
from countfactor.solvers.passes import Passes

MOST_COMPONENTS = 1000


class NotCountsWarning(UserWarning):
    """A model of counts was given values that are not whole numbers."""


@dataclass(eq=False, repr=False)
class Factorization(
    NotebookSummary, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC
):
    """X (n × p) ≈ link⁻¹(`embedding_` @ `components_`).

    Parameters
    ----------
    n_components : int or "auto"
        The number of factors. "auto" chooses it on held-out entries, and keeps the evidence in
        `comparison_`.
    max_iter : int
        The most iterations. Reaching it gives a `ConvergenceWarning`.
    tol : float
        Stop when the objective's relative gain, averaged over 8 iterations, is below this.
    n_init : int
        Fit this many times from different starts, and keep the best.
    random_state : int, Generator or None
        One seed gives one answer, whatever the number of threads.
    n_jobs : int or None
        Threads; by default, every core that the process may use.
    device : "cpu" or "cuda"
    memory_limit : int, str or None
        Bytes, or text such as "4GB", that the data may take; the rest stays in a scratch file.
    checkpoint : path or None
        A folder where the fit saves its progress, and from which the same fit resumes.
    verbose : bool or None
        Whether to show a progress bar; by default, on a terminal or in a notebook.

    Attributes
    ----------
    embedding_ : array, n × k
    components_ : array, k × p
        Ordered by importance, unless `init` fixed the order.
    n_components_, n_iter_, converged_
    history_ : DataFrame
        `seconds` and `objective` after each iteration.
    size_factors_ : array of length n, or None
    batch_labels_, batch_codes_ : the batches, and each row's position among them; or None
    sample_names_, feature_names_in_ : the names that X had
    """

    n_components: int | str = 10
    _: KW_ONLY
    max_iter: int = 1000
    tol: float = 1e-7
    n_init: int = 1
    random_state: Any = 0
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: bool | None = None
    memory_limit: int | str | None = None
    checkpoint: str | os.PathLike[str] | None = None

    # Whether X should hold counts, and whether it may be negative.
    takes_counts: ClassVar[bool] = True
    takes_signed: ClassVar[bool] = False
    # Set on a copy whose first start should be as random as a restart's.
    _exploring = False

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        weights: Any = None,
        size_factors: Any = None,
        batch: Any = None,
        init: tuple[Any, Any] | None = None,
    ) -> Self:
        """Fit the model to X: an array, sparse matrix, DataFrame or AnnData, samples in rows.

        Parameters
        ----------
        weights : n × p, non-negative
            Multiply the entries' log-likelihoods. A zero here, like NaN in X, is a missing entry.
        size_factors : length n, positive
            Multiply the rows' means.
        batch : length n
            A label for each row. Every batch gets its own multiplier for every feature.
        init : (embedding, components)
            A start, whose order of factors is kept.
        """
        if self._open_settings():
            return self._tune(X, init, weights=weights, size_factors=size_factors, batch=batch)
        started = self._begin()
        return self._fit(self._observe(X, weights, size_factors, batch), init, started)

    def fit_transform(self, X: Any, y: None = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return a copy of `embedding_`."""
        return self.fit(X, y, **fit_params).embedding_.copy()

    def transform(
        self, X: Any, *, weights: Any = None, size_factors: Any = None, batch: Any = None
    ) -> np.ndarray:
        """The embedding of new rows, with the components frozen.

        Named features are matched by name, and absent ones are missing rather than zero.
        """
        with serial_blas():
            return self._embed(*self._observe_new(X, weights, size_factors, batch))

    def score(
        self,
        X: Any,
        y: None = None,
        *,
        weights: Any = None,
        size_factors: Any = None,
        batch: Any = None,
    ) -> float:
        """The total log-likelihood of new rows at their `transform`."""
        with serial_blas():
            return self._score(*self._observe_new(X, weights, size_factors, batch))

    def expected(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        """The fitted means on the data's own scale, missing entries included, as a dense array.

        `rows` and `columns` are positions, slices, boolean masks or names; None takes all.
        """
        check_is_fitted(self)
        rows = positions("rows", rows, len(self.embedding_), self.sample_names_)
        columns = positions("columns", columns, self.n_features_in_, self._feature_names)
        means = self.embedding_[rows] @ self.components_[:, columns]
        # A few rows at a time, so that the link's temporaries stay small.
        for run in runs_of_equal_cost(np.arange(len(rows) + 1) * len(columns), PIECE_ENTRIES):
            means[run] = self._mean(means[run], rows[run, None], columns[None, :])
        return means

    def expected_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The fitted means of the entries (rows[t], columns[t])."""
        return self._mean(self._eta_at(rows, columns), rows, columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the fit to one HDF5 file, which `cf.load` reads."""
        from countfactor.storage.estimators import save

        save(self, path)

    @abstractmethod
    def log_probability_at(
        self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, *, extra_mean: Any = 0.0
    ) -> np.ndarray:
        """The log-probability of x[t] in the entry (rows[t], columns[t]) of the fitted matrix.

        `extra_mean` is added to the fitted means first.
        """

    @abstractmethod
    def _ascend(
        self, data: Observations, init: Start | None, rng: np.random.Generator, schedule: Schedule
    ) -> Ascent:
        """One run of the solver, which leaves the estimator as it was."""

    @abstractmethod
    def _results(self, data: Observations, ascent: Ascent, *, reorder: bool) -> dict[str, Any]:
        """The model's fitted attributes. An "objective" among them ends the history."""

    @abstractmethod
    def _embed(self, data: Observations, features: np.ndarray) -> np.ndarray:
        """The embedding of data whose columns are the model's `features`."""

    @abstractmethod
    def _score(self, data: Observations, features: np.ndarray) -> float: ...

    @abstractmethod
    def _mean(self, eta: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The means at positions that broadcast to the shape of η."""

    def _check_settings(self) -> None:
        require_integer("n_components", self.n_components, 1, MOST_COMPONENTS)
        require_integer("max_iter", self.max_iter, 0)
        require_integer("n_init", self.n_init, 1)
        require_number("tol", self.tol)

    def _derives_size_factors(self) -> bool:
        return False

    def _open_settings(self) -> list[str]:
        """The settings that are left to be chosen on held-out data."""
        settings = {name: getattr(self, name, None) for name in ("n_components", "pseudocount")}
        return [name for name, v in settings.items() if isinstance(v, str) and v == "auto"]

    def _tune(self, X: Any, init: Any, **arguments: Any) -> Self:
        """Take over the fit of a copy with the open settings filled in; ours stay as given."""
        from countfactor.selection.choosing import tuned

        if init is not None:
            raise ValueError(f"init cannot be used with {self._open_settings()[0]}='auto'.")
        fitted = vars(tuned(self, X, **arguments))
        settings = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = settings | {name: fitted[name] for name in fitted if name.endswith("_")}
        return self

    def _begin(self) -> float:
        started = time.perf_counter()
        self._check_settings()
        return started

    def _matrix(self, X: Any, weights: Any) -> Matrix:
        return as_matrix(
            X, weights=weights, signed=self.takes_signed, memory_limit=self.memory_limit
        )

    def _observe(self, X: Any, weights: Any, size_factors: Any, batch: Any) -> Observations:
        backend, matrix = select_backend(self.device, self.n_jobs), self._matrix(X, weights)
        require_room_for_factors(matrix.shape, int(self.n_components))
        sizes = None if size_factors is None else checked_size_factors(size_factors, matrix)
        codes, labels = (None, None) if batch is None else coded_batches(batch, matrix)
        marginals = Marginals(Passes.over(matrix, backend, codes))
        summary = marginals.passes.matrix.summary
        if summary.sum_of_squares == 0:
            raise ValueError("X is all zero or missing: there is nothing to factorize.")
        if summary.fractional and self.takes_counts:
            message = (
                f"{summary.fractional:,} values are not whole numbers, so X does not look like "
                f"counts. {type(self).__name__} is meant for raw counts, before any normalisation."
            )
            warnings.warn(message, NotCountsWarning, stacklevel=3)
        with compilation_notice(self.verbose):
            means = np.ones(matrix.shape[1]) if self.takes_signed else marginals.feature_means
        data = Observations(marginals, means, sizes, labels)
        if sizes is None and self._derives_size_factors():
            return replace(data, size_factors=data.depths)
        return data

    def _observe_new(
        self, X: Any, weights: Any, size_factors: Any, batch: Any
    ) -> tuple[Observations, np.ndarray]:
        check_is_fitted(self)
        backend, names = select_backend(self.device, self.n_jobs), self._feature_names
        matrix, features = match_features(
            self._matrix(X, weights), names, self.feature_means_, type(self).__name__
        )
        codes, labels = None, None
        if batch is not None:
            codes, labels = coded_batches(batch, matrix, self.batch_labels_)
        marginals = Marginals(Passes.over(matrix, backend, codes))
        data = Observations(marginals, self.feature_means_[features], None, labels)
        if size_factors is not None:
            data = replace(data, size_factors=checked_size_factors(size_factors, matrix))
        elif self.size_factors_ is not None:
            data = replace(data, size_factors=data.depths * self.size_factor_scale_)
        return data, features

    def _fit(self, data: Observations, init: Any, started: float) -> Self:
        matrix = data.matrix
        start = None if init is None else checked_start(init, matrix.shape, self.n_components)
        rng, summary = np.random.default_rng(self.random_state), matrix.summary
        # An objective can pass through 0, so its gains are also weighed against the data's size.
        size = min(summary.stored, summary.total) if self.takes_counts else summary.stored
        journal = None
        if self.checkpoint is not None:
            from countfactor.models.checkpoint import Checkpoint

            journal = Checkpoint(self.checkpoint, self, data, start)
        with serial_blas(), progress_bar(type(self).__name__, self.verbose) as watch:
            schedule = Schedule(self.max_iter, self.tol, size, started, watch, journal)
            runs, other = range(self.n_init if start is None else 1), replace(data, exploring=True)
            ascents = (
                self._ascend(other if run or self._exploring else data, start, rng, schedule)
                for run in runs
            )
            ascent = max(ascents, key=lambda run: run.best.objective)
            results = self._results(data, ascent, reorder=start is None)
        self._adopt(data, ascent, results)
        if not ascent.converged:
            message = (
                f"{type(self).__name__} reached max_iter={self.max_iter} while the objective was "
                "still rising. Raise max_iter, or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _adopt(self, data: Observations, ascent: Ascent, results: dict[str, Any]) -> None:
        """Replace every fitted attribute at once, so that an interrupted fit changes none."""
        objectives = np.array(ascent.objectives)
        objectives[-1:] = np.maximum(objectives[-1:], results.pop("objective", -np.inf))
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        self.__dict__.update(results)
        self.embedding_: np.ndarray = results["embedding_"]
        self.components_: np.ndarray = results["components_"]
        self.n_components_, self.n_features_in_ = self.components_.shape
        self.n_iter_, self.converged_ = len(objectives), ascent.converged
        self.history_ = pd.DataFrame({"seconds": ascent.seconds, "objective": objectives})
        self.sample_names_ = data.matrix.sample_names
        if (names := text_names(data.matrix.feature_names)) is not None:
            self.feature_names_in_ = names
        self.feature_means_, self.size_factors_ = data.feature_means, data.size_factors
        sizes = data.size_factors
        self.size_factor_scale_ = 1.0 if sizes is None else float(sizes.sum() / data.depths.sum())
        self.batch_labels_, self.batch_codes_ = data.batch_labels, data.passes.batches

    def _eta_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        eta = np.zeros(len(rows))
        for by_row, by_column in zip(self.embedding_.T.copy(), self.components_, strict=True):
            eta += by_row[rows] * by_column[columns]
        return eta

    @property
    def _feature_names(self) -> np.ndarray | None:
        return getattr(self, "feature_names_in_", None)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = not self.takes_signed
        return tags
