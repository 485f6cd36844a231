"""Matrices with the flaws of real ones."""

import numpy as np


def flawed(X, flaw):
    """A copy of X. A flaw that is not one of its values, such as "rank", leaves it as it is."""
    X = X.copy()
    match flaw:
        case "empty":
            X[4], X[:, 9] = 0, 0
        case "missing":
            X[4], X[:, 9] = np.nan, np.nan
        case "constant column":
            X[:, 9] = 3
        case "constant":
            X[:] = 3
        case "enormous":
            X[4, 9] = 1e12
        case "tiny":
            X *= 1e-6
        case "one count":
            X[:], X[3, 3] = 0, 1
    return {"one row": X[:1], "one column": X[:, :1]}.get(flaw, X)
