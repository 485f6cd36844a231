"""How much a feature's noise is magnified because the factors were fitted to it.

A fit turns each direction of the embedding towards the noise of every feature. If feature j has
noise variance d_j, its score along a direction is 1 / (1 - t·d_j) times what it would be had the
feature been left out of the fit. For a principal component of n rows whose squared scores sum to
σ², the Marchenko-Pastur equation gives t:

    σ² = n / t + Σ d_j / (1 - t·d_j).

A strong direction has t near 0. Where there is no solution the direction may be all noise, and t
is set so that noise accounts for the whole of σ².
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countfactor.interpret.design import Design
from countfactor.interpret.screening import LEAST_VARIANCE, Screen

# Just above the edge of the noise, t falls steeply with σ², so chance must not put σ² there.
_MARGIN = 1.1
_MOST_FEEDBACK_IN_SUMS, _MOST_FEEDBACK = 0.9, 0.99
_HALVINGS, _LEAK = 20, 4.0


@dataclass(frozen=True)
class Inflation:
    """The variance of a contrast of factors, over its variance under a design fixed in advance."""

    # p × directions: what a feature's variance gains along each direction, relative to itself.
    excess: np.ndarray
    directions: np.ndarray
    precision: np.ndarray
    adjusted_precision: np.ndarray

    @classmethod
    def of(cls, screen: Screen, design: Design) -> Self:
        n, shares = len(screen.sizes), screen.totals / screen.totals.sum()
        noise = 1 + screen.dispersion * screen.totals / n
        weight = {"mean": 1.0, "real": 1 / noise, "constant": screen.totals / n}
        weights = weight[design.assumed_variance] * (design.fitted & (screen.totals > 0))
        strengths, axes = np.linalg.eigh((screen.scores.T * weights) @ screen.scores)
        strengths, squares = np.maximum(strengths, 1e-12), np.square(screen.scores @ axes)
        t, is_signal = _feedback(strengths, (noise * weights)[weights > 0], n)
        # A feature that is most of a direction by itself has nothing else to agree with.
        leverage = weights * (squares @ (1 / strengths)) / np.maximum(1 - shares, 1e-6)
        feedback = np.minimum(np.outer(noise * weights, t) + leverage[:, None], _MOST_FEEDBACK)
        gains = (1 - feedback) ** -2
        excess = (gains - 1) * np.where(is_signal, 1.0, _concentration(gains, screen.totals))
        # The noise that a large feature puts into the row totals moves all others' shares.
        leak = shares @ np.minimum(squares, _LEAK * gains * noise[:, None])
        excess += np.outer(shares / noise, leak)
        ridge = LEAST_VARIANCE * max(np.trace(screen.covariance), 1e-6) * np.eye(len(screen.centre))
        return cls(
            excess,
            screen.whitening @ axes,
            np.linalg.inv(screen.covariance + ridge),
            np.linalg.inv(screen.adjusted_covariance + ridge),
        )

    def along(self, contrasts: np.ndarray, features: np.ndarray) -> np.ndarray:
        """features × contrasts, for contrasts that are rows of differences in the embedding.

        This includes what is lost where the factors go with batches or covariates.
        """
        plain, adjusted = (
            np.sum(contrasts @ precision * contrasts, axis=1) + 1e-300
            for precision in (self.precision, self.adjusted_precision)
        )
        added = self.excess[features] @ np.square(contrasts @ self.directions).T
        return (adjusted + added) / plain


def _concentration(gains: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How much heavier than normal the tail of fitted noise is.

    Once its magnified noise is as large as its rate, a feature is given wholly to one factor,
    which then has all the variance that the directions would have shared.
    """
    half = gains.shape[1] / 2
    saturation = np.minimum(1, 4 * half * gains / np.maximum(totals, 1)[:, None])
    return 1 + max(0.0, half - 1) * np.sqrt(saturation)


def _feedback(strengths: np.ndarray, noise: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """t for each σ², by bisection of its logarithm, and whether it solves the equation."""
    is_signal = np.zeros(len(strengths), bool)
    if not len(noise):
        return np.zeros(len(strengths)), is_signal
    # Features of about equal noise are counted together.
    bins = (50 * np.log(noise / noise.min())).astype(int)
    sums, counts = np.bincount(bins, noise), np.bincount(bins)
    sums, levels = sums[counts > 0], sums[counts > 0] / counts[counts > 0]
    high = np.full(len(strengths), 1 / levels[0])
    low = np.full(len(strengths), 1e-6 / levels[-1])
    for _ in range(_HALVINGS):
        t = np.sqrt(low * high)
        gain = 1 / (1 - np.minimum(np.outer(t, levels), _MOST_FEEDBACK_IN_SUMS))
        solved = _MARGIN * (n / t + gain @ sums) <= strengths
        is_signal |= solved
        enough = solved | (np.square(gain) @ sums >= strengths)
        low, high = np.where(enough, low, t), np.where(enough, t, high)
    return high, is_signal
