"""Every feature's linear trend along the factors, and its scatter about it, without iterating."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from countfactor.backends.formula import Formula, Values
from countfactor.interpret.design import Design
from countfactor.likelihoods.poisson import Poisson
from countfactor.models import starts
from countfactor.models.observations import Observations
from countfactor.solvers.parameters import Parameters

# A direction with less than this share of the largest variance does not vary at all.
LEAST_VARIANCE = 1e-9


@dataclass(frozen=True)
class Pairs(Formula):
    """x, and x(x - 1)/μ. A Poisson count of mean m has E x(x - 1) = m²."""

    n_totals = 2
    sparse = True

    def terms(self, x: Values, eta: Values, scale: Values, dispersion: Values) -> tuple:
        return x, x * (x - 1) / (scale * eta)

    def polynomial(self) -> tuple[Values, Values]:
        return 0.0, 0.0


@dataclass(frozen=True)
class Screen:
    """Departures from the baseline μ = size · rate · batch multiplier, which ignores the factors.

    The embedding, less what batches and covariates explain, times `whitening` has uncorrelated
    columns u of variance 1. `scores` is Σ u (x - μ) / √total, so 1 is the size of Poisson noise.
    """

    baseline: Parameters
    totals: np.ndarray
    scores: np.ndarray
    # φ in the variance μ + φμ².
    dispersion: np.ndarray
    whitening: np.ndarray
    # The embedding's mean, and its covariance with and without that of batches and covariates.
    centre: np.ndarray
    covariance: np.ndarray
    adjusted_covariance: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.baseline.rows.scale

    @property
    def rates(self) -> np.ndarray:
        return self.baseline.columns.factors[:, 0]

    @classmethod
    def of(cls, data: Observations, design: Design) -> Self:
        passes, baseline = data.passes, _baseline(data)
        sizes, rates = baseline.rows.scale, baseline.columns.factors
        shares = sizes / sizes.sum()
        centre = shares @ design.embedding
        adjusted = _adjusted(design.embedding, shares, passes.batches, design.covariates)
        covariance, adjusted_covariance = (
            (table.T * shares) @ table for table in (design.embedding - centre, adjusted)
        )
        variances, axes = np.linalg.eigh(adjusted_covariance)
        varies = variances > LEAST_VARIANCE * max(np.trace(covariance), 1e-6)
        whitening = axes[:, varies] / np.sqrt(variances[varies])

        totals, pairs = passes.column_sums(Pairs(), passes.place(baseline))[0].T
        directed = baseline.with_factors(
            np.hstack([baseline.rows.factors, adjusted @ whitening]),
            np.pad(rates, [(0, 0), (0, varies.sum())]),
        )
        slopes = passes.column_sums(Poisson(), passes.place(directed), order=1)[1][:, 1:]
        counted = np.where(totals > 0, totals, np.inf)
        scores = -slopes * rates / np.sqrt(counted)[:, None]

        # Σ m²/μ for the true means m. The trend has also absorbed some noise.
        squared_means = counted + np.square(scores).sum(axis=1)
        n, used = len(sizes), scores.shape[1] + len(np.unique(passes.block_batches))
        dispersion = (pairs + used - squared_means) / squared_means.clip(max=1e300)
        dispersion = np.maximum(dispersion, 0) * n / max(n - used, 1)
        return cls(
            baseline, totals, scores, dispersion, whitening, centre, covariance, adjusted_covariance
        )


def _baseline(data: Observations) -> Parameters:
    sizes = data.depths if data.size_factors is None else data.size_factors
    rates = (
        np.maximum(data.feature_means, starts.floor(data) ** 2) * data.depths.sum() / sizes.sum()
    )
    sized = replace(data, size_factors=sizes)
    return starts.with_data(sized, np.ones((len(sizes), 1)), rates[:, None])


def _adjusted(
    embedding: np.ndarray,
    shares: np.ndarray,
    batches: np.ndarray | None,
    covariates: np.ndarray | None,
) -> np.ndarray:
    """The residuals of a weighted regression of the embedding on batches and covariates."""
    rank = embedding.shape[1]
    table = embedding if covariates is None else np.hstack([embedding, covariates])
    codes = np.zeros(len(table), int) if batches is None else batches
    sums = np.column_stack([np.bincount(codes, shares * column) for column in table.T])
    table = table - (sums / np.bincount(codes, shares)[:, None])[codes]
    if table.shape[1] == rank:
        return table
    rooted = table * np.sqrt(shares)[:, None]
    return (
        table[:, :rank] - table[:, rank:] @ np.linalg.lstsq(rooted[:, rank:], rooted[:, :rank])[0]
    )
