"""Every likelihood from SciPy's distributions on dense arrays, independent of the engine."""

import numpy as np
from scipy import sparse, stats

import countfactor as cf

MODELS = {
    "poisson": lambda k=3, **kw: cf.PoissonNMF(k, **kw),
    "log1p": lambda k=3, **kw: cf.Log1pNMF(k, **kw),
    "nb": lambda k=3, **kw: cf.NegativeBinomialNMF(k, **kw),
    "glmpca": lambda k=3, **kw: cf.GLMPCA(k, **kw),
    "gaussian": lambda k=3, **kw: cf.GaussianNMF(k, **kw),
}
VARIANTS = {
    **MODELS,
    "approximate": lambda k=3, **kw: cf.Log1pNMF(k, likelihood="approximate", **kw),
    "nb_both": lambda k=3, **kw: cf.NegativeBinomialNMF(k, dispersion="both", **kw),
    "nb_sample": lambda k=3, **kw: cf.NegativeBinomialNMF(k, dispersion="sample", **kw),
    "glmpca_nb": lambda k=3, **kw: cf.GLMPCA(k, family="negative_binomial", **kw),
}


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float)


def counts(n=60, p=80, k=3, depth=300, seed=0):
    return dense(cf.simulate.negative_binomial(n, p, k, depth=depth, random_state=seed).X)


def log_probabilities(model, X):
    mean, x = model.expected(), np.nan_to_num(dense(X))
    if isinstance(model, cf.GaussianNMF):
        return stats.norm.logpdf(x, mean, np.sqrt(model.noise_variance_))
    phi = getattr(model, "dispersion_", None)
    if phi is None:
        return stats.poisson.logpmf(x, mean)
    if model.dispersion == "both":
        phi = np.outer(*phi)
    elif model.dispersion == "sample":
        phi = phi[:, None]
    # SciPy is given 1 / (1 + φμ), which cannot hold a tiny mean.
    found = stats.nbinom.logpmf(x, 1 / phi, 1 / (1 + phi * mean.clip(1e-9)))
    return found + x * np.log(mean / mean.clip(1e-9))


def log_likelihood(model, X, weights=1.0):
    return float(np.where(np.isnan(dense(X)), 0, weights * log_probabilities(model, X)).sum())
