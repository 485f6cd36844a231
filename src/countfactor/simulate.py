"""Seeded data with its truth, for each model. Counts are drawn a few rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from countfactor.checks import require_integer, require_number, require_table

_ENTRIES_AT_ONCE = 1 << 20
# Each factor raises this share of the features, by a fold of about this much.
_MARKER_SHARE, _MARKER_FOLD = 0.08, 10.0


@dataclass(frozen=True)
class Simulation:
    """`X`, drawn with the means `expected()` from the factors `embedding` and `components`."""

    X: Any
    embedding: np.ndarray
    components: np.ndarray
    _means: Callable[[Any], np.ndarray]

    def expected(self, rows: Any = slice(None)) -> np.ndarray:
        """The true means of some rows, as a dense array."""
        return self._means(rows)

    @property
    def groups(self) -> np.ndarray:
        """The largest factor of each row."""
        return self.embedding.argmax(axis=1)

    def recovery(self, embedding: Any) -> tuple[np.ndarray, np.ndarray]:
        """Match fitted to true factors one to one: (the fitted factors, their correlations).

        A true factor that is left without a match has -1 and 0.
        """
        true, fitted = (
            self.embedding,
            require_table("embedding", getattr(embedding, "embedding_", embedding)),
        )
        if len(fitted) != len(true):
            raise ValueError(f"embedding must have {len(true):,} rows, not {len(fitted):,}.")
        correlations = _standardised(true).T @ _standardised(fitted)
        pairs = linear_sum_assignment(correlations, maximize=True)
        matches, best = np.full(true.shape[1], -1), np.zeros(true.shape[1])
        matches[pairs[0]], best[pairs[0]] = pairs[1], correlations[pairs]
        return matches, best


def poisson(
    n: int = 1000, p: int = 2000, k: int = 5, *, depth: float = 1000, random_state: Any = 0
) -> Simulation:
    """Cells that mix k programs, with `depth` counts each on average. X is sparse."""
    rng = _generator(n, p, k, random_state)
    embedding, components = _topics(rng, n, p, k, depth)
    return _counts(rng, embedding, components, lambda rows: embedding[rows] @ components)


def negative_binomial(
    n: int = 1000,
    p: int = 2000,
    k: int = 5,
    *,
    depth: float = 1000,
    dispersion: Any = 0.5,
    random_state: Any = 0,
) -> Simulation:
    """As `poisson`, with variance μ + φμ². `dispersion` is φ: a number, or one per feature."""
    rng, dispersion = _generator(n, p, k, random_state), np.asarray(dispersion)
    if dispersion.shape not in ((), (1,), (p,), (1, p)):
        raise ValueError(f"dispersion must be a number or {p:,} of them, not {dispersion.shape}.")
    for value in dispersion.ravel().tolist():
        require_number("dispersion", value, positive=True)
    embedding, components = _topics(rng, n, p, k, depth)
    return _counts(
        rng, embedding, components, lambda rows: embedding[rows] @ components, dispersion
    )


def log1p(
    n: int = 1000,
    p: int = 2000,
    k: int = 5,
    *,
    depth: float = 1000,
    c: float = 1.0,
    random_state: Any = 0,
) -> Simulation:
    """Programs that mix on the scale log(1 + mean / c). A pure cell has `depth` counts."""
    rng, c = _generator(n, p, k, random_state), require_number("c", c, positive=True)
    embedding, rates = _topics(rng, n, p, k, depth)
    embedding /= embedding.sum(axis=1, keepdims=True)
    alpha = max(1.0, c)
    components = alpha * np.log1p(rates / c)
    return _counts(
        rng, embedding, components, lambda rows: c * np.expm1(embedding[rows] @ components / alpha)
    )


def glmpca(
    n: int = 1000, p: int = 2000, k: int = 5, *, depth: float = 1000, random_state: Any = 0
) -> Simulation:
    """Poisson counts whose log mean is a row term, a column term and signed factors."""
    rng = _generator(n, p, k, random_state)
    sizes, rates = _topics(rng, n, p, 1, depth)
    embedding = rng.standard_normal((n, k))
    strengths = np.linspace(1, 0.6, k)[:, None]
    components = 0.8 * strengths / np.linalg.norm(strengths) * rng.standard_normal((k, p))
    rates = rates / np.exp(0.5 * np.square(components).sum(axis=0))

    def means(rows: Any) -> np.ndarray:
        return sizes[rows] * rates * np.exp(embedding[rows] @ components)

    return _counts(rng, embedding, components, means)


def gaussian(
    n: int = 500,
    p: int = 200,
    k: int = 5,
    *,
    noise: float = 1.0,
    non_negative: bool = False,
    random_state: Any = 0,
) -> Simulation:
    """Half-sparse normal factors plus normal noise of sd `noise`. X is dense.

    With `non_negative` the factors are folded, and X is cut off at zero.
    """
    rng = _generator(n, p, k, random_state)
    embedding, components = (
        rng.standard_normal(shape) * (rng.random(shape) < 0.5) for shape in ((n, k), (k, p))
    )
    if non_negative:
        embedding, components = np.abs(embedding), np.abs(components)
    X = embedding @ components + require_number("noise", noise) * rng.standard_normal((n, p))
    X = np.maximum(X, 0) if non_negative else X
    return Simulation(X, embedding, components, lambda rows: embedding[rows] @ components)


def _generator(n: int, p: int, k: int, random_state: Any) -> np.random.Generator:
    for name, value in (("n", n), ("p", p), ("k", k)):
        require_integer(name, value, 1)
    return np.random.default_rng(random_state)


def _topics(
    rng: np.random.Generator, n: int, p: int, k: int, depth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mostly pure rows of varied size, and programs that raise a few features over a baseline."""
    sizes = rng.lognormal(-0.045, 0.3, (n, 1))
    embedding = sizes * rng.dirichlet(np.full(k, 0.2), n)
    folds = np.where(rng.random((k, p)) < _MARKER_SHARE, rng.gamma(4, _MARKER_FOLD / 4, (k, p)), 0)
    rates = rng.lognormal(0, 1, p) * (1 + folds)
    depth = require_number("depth", depth, positive=True)
    return embedding, depth * rates / rates.sum(axis=1, keepdims=True)


def _counts(
    rng: np.random.Generator,
    embedding: np.ndarray,
    components: np.ndarray,
    means: Callable[[Any], np.ndarray],
    dispersion: Any = None,
) -> Simulation:
    step, parts = max(1, _ENTRIES_AT_ONCE // components.shape[1]), []
    for start in range(0, len(embedding), step):
        rates = means(slice(start, start + step))
        if dispersion is not None:
            rates = rng.gamma(1 / dispersion, rates * dispersion)
        parts.append(sparse.csr_array(rng.poisson(rates)))
    return Simulation(sparse.vstack(parts, format="csr"), embedding, components, means)


def _standardised(table: np.ndarray) -> np.ndarray:
    centred = table - table.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), np.finfo(float).tiny)
