import numpy as np
import pytest


@pytest.fixture
def planted_counts():
    """Counts with a mean of the given rank and very unequal rows and columns, and that mean."""

    def draw(rank, *, shape=(200, 300), depth=5.0, dispersion=0.0, seed=0):
        rng, (n, p) = np.random.default_rng([seed, rank]), shape
        shares = rng.dirichlet(np.full(rank, 0.3), n) * rng.lognormal(0, 0.5, (n, 1))
        mean = shares @ (rng.gamma(0.5, 1, (rank, p)) * rng.lognormal(0, 1.5, p))
        mean *= depth / mean.mean()
        noise = rng.gamma(1 / dispersion, dispersion, shape) if np.any(dispersion) else 1
        return rng.poisson(mean * noise).astype(float), mean

    return draw


@pytest.fixture
def planted_values():
    """Column means, a signal of the given rank and unit Gaussian noise."""

    def draw(rank, *, shape=(150, 80), seed=0):
        rng, (n, p) = np.random.default_rng([seed, rank]), shape
        signal = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p))
        return rng.normal(0, 10, p) + signal + rng.normal(size=shape)

    return draw


@pytest.fixture
def without_gram(monkeypatch):
    """Call this to send small matrices the way of large ones."""
    return lambda: monkeypatch.setattr("countfactor.spectrum.decomposition._GRAM_SIDE", 0)


@pytest.fixture
def in_small_blocks(monkeypatch):
    def switch():
        monkeypatch.setattr("countfactor.data.pieces.PIECE_ENTRIES", 2000)
        monkeypatch.setattr("countfactor.data.containers.BLOCK_ENTRIES", 4000)

    return switch
