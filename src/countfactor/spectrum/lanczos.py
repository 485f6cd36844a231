"""The leading eigenpairs of a positive semidefinite operator, in few passes over the data."""

from collections.abc import Callable

import numpy as np

_BLOCK = 16
_LEAST_STEPS = 60


def leading_eigenpairs(
    times: Callable[[np.ndarray], np.ndarray],
    size: int,
    count: int,
    settled: Callable[[np.ndarray, np.ndarray], bool],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Block Lanczos, fully reorthogonalised, until `settled(values, residual_norms)`.

    Values come largest first, and none is above the eigenvalue that it tends to. SciPy's
    solvers either take one vector, so one pass over the data, at a time, or cannot stop early.
    """
    most = min(size, _LEAST_STEPS * _BLOCK + 4 * count)
    basis, projected = np.empty((most, size)), np.zeros((most, most))
    block, used = _orthonormal(rng.standard_normal((size, min(_BLOCK, size)))), 0
    while True:
        new = slice(used, used := used + block.shape[1])
        basis[new] = block.T
        known, image = basis[:used], times(block)
        projected[new, :used] = overlap = image.T @ known.T
        image -= known.T @ overlap.T
        if used >= count:
            values, vectors = np.linalg.eigh(projected[:used, :used])
            values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
            last = vectors[new]
            residuals = np.sqrt(np.abs(np.sum(last * (image.T @ image @ last), axis=0)))
            if used == most or settled(values, residuals):
                return values, known.T @ vectors
        # Where the operator's range is used up the image is rounding error, or 0: noise of that
        # size keeps the block full, and a second projection keeps it orthogonal.
        image += (1e-15 * np.abs(overlap).max() or 1.0) * rng.standard_normal(image.shape)
        block = _orthonormal(image[:, : most - used])
        block = _orthonormal(block - known.T @ (known @ block))


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.qr(vectors)[0]
