"""The other packages, each run on two threads. A run gives (seconds, objective) by iteration."""

import numpy as np
from harness import timed
from scipy import sparse, special
from sklearn.decomposition import NMF

THREADS = 2


def poisson_log_likelihood(X, embedding, components):
    X = sparse.coo_array(X)
    rates = np.zeros(X.nnz)
    for row, column in zip(embedding.T, components, strict=True):
        rates += row[X.row].astype(float) * column[X.col]
    total = embedding.sum(axis=0, dtype=float) @ components.sum(axis=1, dtype=float)
    return X.data @ np.log(rates + 1e-300) - total - special.gammaln(X.data + 1.0).sum()


def scikit_learn(X, init, iterations):
    """Multiplicative updates under the KL loss, scored every five iterations."""
    X, (W, H), trace = X.astype(np.float32), (t.astype(np.float32) for t in init), [(0.0, np.nan)]
    model = NMF(len(H), init="custom", solver="mu", beta_loss="kullback-leibler", tol=0, max_iter=5)
    for _ in range(iterations // 5):
        seconds, W = timed(lambda W=W, H=H: model.fit_transform(X, W=W, H=H))
        H = model.components_
        trace.append((trace[-1][0] + seconds, poisson_log_likelihood(X, W, H)))
    return np.array(trace[1:])


def fasttopics(r, X, init, iterations):
    """Extrapolated coordinate descent, its fastest setting. Its wall time is shared evenly."""
    found = r.run(
        f"""
        start <- fastTopics::init_poisson_nmf(X, F = F, L = L, verbose = "none")
        took <- seconds(fit <- fastTopics::fit_poisson_nmf(
          X, fit0 = start, numiter = {iterations}, verbose = "none",
          control = list(extrapolate = TRUE, nc = {THREADS})))
        answer(c(took, fit$progress$loglik))
        """,
        X=X,
        L=init[0],
        F=init[1].T,
    )
    return np.c_[np.linspace(0, found[0], len(found))[1:], found[1:]]


def fasttopics_default(r, X, rank):
    program = f"""
        set.seed(1)
        took <- seconds(fit <- fastTopics::fit_poisson_nmf(
          X, {rank}, verbose = "none", control = list(nc = {THREADS})))
        answer(c(took, sum(fastTopics::loglik_poisson_nmf(X, fit))))
    """
    return r.run(program, X=X)[None]


def log1pnmf(r, X, rank):
    """Its default: 100 iterations on the approximate likelihood, scored by the exact one."""
    program = f"""
        set.seed(1)
        took <- seconds(fit <- log1pNMF::fit_poisson_log1p_nmf(
          X, K = {rank}, control = list(verbose = FALSE, threads = {THREADS})))
        answer(c(took, sum(dpois(as.matrix(X), fitted(fit), log = TRUE))))
    """
    return r.run(program, X=X)[None]


def fastglmpca(r, X, rank):
    program = f"""
        set.seed(1)
        RcppParallel::setThreadOptions({THREADS})
        took <- seconds(fit <- fastglmpca::fit_glmpca_pois(
          Y, K = {rank}, verbose = FALSE, control = list(maxiter = 20)))
        answer(c(took, fit$loglik))
    """
    return r.run(program, Y=sparse.csr_array(X.T))[None]


def rcppml(r, X, rank):
    """Thirty iterations; the objective is minus the squared error."""
    program = f"""
        options(RcppML.threads = {THREADS})
        took <- seconds(fit <- RcppML::nmf(A, {rank}, maxit = 30, tol = 1e-12, seed = 1))
        answer(c(took, -sum((as.matrix(A) - fit@w %*% (fit@d * fit@h))^2)))
    """
    return r.run(program, A=X.T)[None]


def flashier(r, Y, rank, min_sd):
    program = f"""
        took <- seconds(fit <- flashier::flash(
          Y, S = {min_sd}, var_type = 2, ebnm_fn = ebnm::ebnm_point_exponential,
          greedy_Kmax = {rank}, backfit = TRUE, verbose = 0))
        answer(c(took, fit$elbo))
    """
    return r.run(program, Y=Y)[None]
