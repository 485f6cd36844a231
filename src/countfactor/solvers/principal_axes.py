"""The singular value decomposition of a product of two thin tables."""

import numpy as np


def principal_axes(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """U√D and V√D, where rows @ columns.T = U D Vᵀ, as wide as the tables given.

    The entry of V that is largest in size is positive in each column.
    """
    (left, left_r), (right, right_r) = np.linalg.qr(rows), np.linalg.qr(columns)
    u, values, vt = np.linalg.svd(left_r @ right_r.T, full_matrices=False)
    left, right = left @ u, right @ vt.T
    signs = np.sign(right[np.abs(right).argmax(axis=0), np.arange(len(values))])
    scale, spare = signs * np.sqrt(values), ((0, 0), (0, rows.shape[1] - len(values)))
    return np.pad(left * scale, spare), np.pad(right * scale, spare)
