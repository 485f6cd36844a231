import numpy as np
import pandas as pd
import pytest
from dense_models import MODELS, VARIANTS, counts, dense

import countfactor as cf

X = counts()
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@pytest.mark.parametrize("make", VARIANTS.values(), ids=VARIANTS)
def test_a_masked_value_changes_nothing_at_all(make):
    observed = np.random.default_rng(0).random(X.shape) > 0.2
    first, *others = (
        make().fit(np.where(observed, X, np.nan)),
        make().fit(X, weights=observed),
        make().fit(np.where(observed, X, 1e9), weights=observed),
    )
    for other in others:
        np.testing.assert_array_equal(other.expected(), first.expected())
        assert other.log_likelihood_ == first.log_likelihood_


@pytest.mark.parametrize("name", ["poisson", "gaussian"])
def test_a_weight_of_two_is_a_repeated_column(name):
    weights = np.ones(X.shape) + (np.arange(80) < 20)
    weighted = MODELS[name](tol=1e-11).fit(X, weights=weights)
    repeated = MODELS[name](tol=1e-11).fit(np.c_[X, X[:, :20]])
    np.testing.assert_allclose(weighted.expected(), repeated.expected()[:, :80], atol=0.01)


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.3])
@pytest.mark.parametrize("name", ["poisson", "nb", "gaussian"])
def test_rank_one_imputation_is_unbiased_and_beats_the_margins(name, fraction):
    truth = cf.simulate.poisson(300, 200, 1, depth=4000)
    missing = np.random.default_rng(1).random((300, 200)) < fraction
    holed, means = np.where(missing, np.nan, dense(truth.X)), truth.expected()[missing]
    imputed = MODELS[name](1).fit(holed).expected()[missing]
    margins = np.outer(np.nansum(holed, axis=1), np.nansum(holed, axis=0)) / np.nansum(holed)
    assert imputed.sum() / means.sum() == pytest.approx(1, abs=0.01)
    assert np.mean((imputed - means) ** 2) <= np.mean((margins[missing] - means) ** 2)


def test_size_factors_do_not_shrink_with_what_is_missing():
    truth = cf.simulate.poisson(200, 300, 1, depth=20_000)
    holed = dense(truth.X)
    holed[:50, np.argsort(truth.components[0])[-100:]] = np.nan
    sizes = cf.Log1pNMF(1).fit(holed).size_factors_
    np.testing.assert_allclose(sizes, truth.embedding[:, 0] / truth.embedding.mean(), rtol=0.08)


@pytest.fixture(scope="module")
def batches():
    rng, truth = np.random.default_rng(0), cf.simulate.poisson(360, 200, 3, depth=1500)
    codes, multipliers = np.arange(360) % 3, rng.lognormal(0, 0.7, (3, 200))
    return truth, codes, rng.poisson(truth.expected() * multipliers[codes])


def tracking(embedding, indicator):
    """How well any combination of the factors predicts the batch: an R²."""
    design = np.c_[
        embedding / (np.abs(embedding).sum(axis=1, keepdims=True)), np.ones(len(embedding))
    ]
    fitted = design @ np.linalg.lstsq(design, indicator)[0]
    return fitted.var() / indicator.var()


@each_model
def test_no_factor_tracks_the_batch_once_it_is_labelled(make, batches):
    _, codes, X = batches
    X, codes = X[codes < 2], codes[codes < 2]
    assert tracking(make(4).fit(X).embedding_, codes) > 0.5
    assert tracking(make(4).fit(X, batch=codes).embedding_, codes) < 0.1


@each_model
def test_transform_takes_known_and_new_batches(make, batches):
    truth, codes, X = batches
    labels, old = np.array(list("abc"))[codes], codes < 2
    model = make(2 if make is MODELS["glmpca"] else 3).fit(X[old], batch=labels[old])
    embedding = model.transform(X, batch=labels)
    np.testing.assert_allclose(embedding[old], model.embedding_, atol=0.01 * embedding.max())
    design = np.c_[embedding, np.ones(360)]
    mapping = np.linalg.lstsq(design[old], truth.embedding[old])[0]
    assert np.corrcoef((design @ mapping)[~old].ravel(), truth.embedding[~old].ravel())[0, 1] > 0.85
    assert model.score(X[~old], batch=labels[~old]) > model.score(X[~old])


def test_labels_in_a_series_follow_the_names_of_the_rows():
    frame = pd.DataFrame(X, index=[f"c{i}" for i in range(60)])
    labels = pd.Series(np.arange(60) // 20, index=frame.index)
    shuffled = cf.PoissonNMF(2).fit(frame, batch=labels.sample(frac=1, random_state=0))
    assert shuffled.batch_codes_.tolist() == labels.tolist()
