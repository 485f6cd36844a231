import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import countfactor as cf


def by_svd(X, kept, keep_trace=False):
    u, d, vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    rest = np.setdiff1d(np.flatnonzero(d > 1e-8), kept)
    d[rest] = np.sqrt(np.mean(d[rest] ** 2)) if keep_trace and len(rest) else 0
    return X.mean(axis=0) + u * d @ vt


@pytest.mark.parametrize("shape", [(100, 30), (30, 100)])
@pytest.mark.parametrize("keep_trace", [False, True])
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, range(3)),
        ({"rank": 0}, []),
        ({"rank": 5}, range(5)),
        ({"rank": 30}, range(30)),
        ({"fraction": 0.25}, range(8)),
        ({"fraction": 0.2, "max_rank": 10}, range(2)),
        ({"keep": [4, 1]}, [1, 4]),
    ],
)
def test_agrees_with_a_dense_svd(planted_values, shape, keep_trace, settings, kept):
    X = planted_values(3, shape=shape)
    found = cf.denoise(X, keep_trace=keep_trace, **settings)
    expected = by_svd(X, kept, keep_trace)
    assert found.rank == len(kept)
    np.testing.assert_allclose(found.matrix(), expected, atol=1e-9)
    np.testing.assert_allclose(found.covariance(), np.cov(expected.T), atol=1e-9)
    if kept:
        np.testing.assert_allclose(found.correlation(), np.corrcoef(expected.T), atol=1e-9)
    if keep_trace:
        assert found.covariance().trace() == pytest.approx(X.var(axis=0, ddof=1).sum())


@pytest.mark.parametrize("shape", [(300, 200), (200, 300)])
def test_large_sparse_counts_agree_too(planted_counts, without_gram, in_small_blocks, shape):
    X, _ = planted_counts(4, shape=shape, depth=0.5)
    without_gram()
    in_small_blocks()
    found = cf.denoise(sparse.coo_array(X), rank=6)
    np.testing.assert_allclose(found.matrix(), by_svd(X, range(6)), atol=1e-5)


@pytest.mark.parametrize("dispersion", [0, 0.3])
def test_biwhitening_brings_counts_nearer_their_means(planted_counts, dispersion):
    X, mean = planted_counts(5, dispersion=dispersion)
    found = cf.denoise(X)
    raw, plain, whitened = (
        np.mean((values - mean) ** 2 / (mean + dispersion * mean**2 + 0.1))
        for values in (X, cf.denoise(X, rank=5).matrix(), found.matrix())
    )
    assert found.rank == 5
    assert whitened < min(raw / 8, plain)
    np.testing.assert_allclose(found.matrix().mean(axis=0), X.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(cf.denoise(X, rank=5, method="biwhiten").matrix(), found.matrix())


@pytest.mark.parametrize("settings", [{}, {"rank": 3}])
def test_missing_entries_are_filled_in(planted_values, settings):
    X = planted_values(3)
    missing = np.random.default_rng(0).random(X.shape) < 0.2
    filled = cf.denoise(np.where(missing, np.nan, X), **settings).matrix()
    assert np.std((filled - X)[missing]) < 1.1


def test_parts_names_and_features_that_do_not_vary(planted_values):
    frame = pd.DataFrame(planted_values(2, shape=(40, 6)), columns=list("abcdef"))
    found = cf.denoise(frame.assign(a=0.0, b=0.1), rank=2)
    assert list(found.feature_names) == list("abcdef")
    np.testing.assert_array_equal(found.correlation()[:2], np.eye(6)[:2])
    np.testing.assert_allclose(found.matrix([3, 1], [5, 2]), found.matrix()[[3, 1]][:, [5, 2]])
    np.testing.assert_allclose(found.covariance(slice(2, 4)), found.covariance()[2:4, 2:4])
    np.testing.assert_array_equal(found.correlation(["f", "c"]), found.correlation([5, 2]))
    with pytest.raises(ValueError, match=r"none named \['z'\]"):
        found.matrix(columns=["z"])


def test_says_when_the_default_limit_cuts_off_signal(planted_values, without_gram):
    without_gram()
    with pytest.warns(UserWarning, match="rank 50 or more"):
        cf.denoise(planted_values(60, shape=(400, 300)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 2, "fraction": 0.5}, "only one of"),
        ({"rank": 5}, "only 4 components"),
        ({"rank": 1.5}, "whole number"),
        ({"fraction": 0}, "above 0"),
        ({"keep": [4]}, "positions from 0 to 3"),
        ({"keep": [0.5]}, "positions from 0 to 3"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        cf.denoise(np.eye(4), **settings)


def test_a_result_of_full_rank_is_refused_for_a_huge_matrix():
    with pytest.raises(ValueError, match="full rank"):
        cf.denoise(sparse.eye_array(20_000), keep_trace=True)
