"""The values that the R and Python packages reach, less 0.05 for their rounding."""

import numpy as np
import pytest

import countfactor as cf


def memberships(model):
    return model.embedding_ / model.embedding_.max(axis=0)


def admixed(table):
    return int(((table[:, 1:] > 0.1).sum(axis=1) >= 2).sum())


@pytest.fixture(scope="module")
def study(reference):
    return reference("log1p_study")


def test_log1p_recovers_the_admixed_samples(study):
    truth = study["embedding"], study["components"]
    model = cf.Log1pNMF(4, use_size_factors=False).fit(study["X"], init=truth)
    assert model.log_likelihood_ >= -68_495.25
    assert np.sqrt(np.mean((memberships(model) - truth[0]) ** 2)) < 0.06
    assert admixed(memberships(model)) >= admixed(truth[0]) == 31
    default = cf.Log1pNMF(4, use_size_factors=False).fit(study["X"])
    assert default.log_likelihood_ > 1.001 * model.log_likelihood_


def test_poisson_collapses_them_into_clusters(study):
    truth = study["embedding"], study["components"]
    model = cf.PoissonNMF(4).fit(study["X"], init=truth)
    assert model.log_likelihood_ >= -68_803.35
    assert np.sqrt(np.mean((memberships(model) - truth[0]) ** 2)) == pytest.approx(0.214, abs=0.01)
    assert admixed(memberships(model)) <= 7


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (cf.PoissonNMF(3), -349_729.65),
        (cf.NegativeBinomialNMF(3, dispersion=10), -78_133.26),
        (cf.NegativeBinomialNMF(3, dispersion="shared"), -78_085.16),
    ],
)
def test_overdispersed_study(reference, model, value):
    assert model.fit(reference("nb_study")["X"]).log_likelihood_ >= value - 0.05


@pytest.mark.parametrize(
    ("name", "rank", "value"),
    [("pbmc", 6, -8_689_183), ("newsgroups", 10, -12_403_697), ("pbmc", 20, -8_454_064)],
)
def test_real_data_from_the_same_start_as_fasttopics(shared, name, rank, value):
    start = np.load(shared / "reference" / f"start_{name}_k{rank}.npz")
    data = cf.read(shared / "data" / f"{name}.h5ad")
    model = cf.PoissonNMF(rank).fit(data, init=(start["embedding"], start["components"]))
    assert model.log_likelihood_ >= value
