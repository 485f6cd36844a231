from itertools import product

import numpy as np
import pytest
from scipy.integrate import quad

from countfactor.spectrum.barry_hartigan import change_points
from countfactor.spectrum.lanczos import leading_eigenpairs
from countfactor.spectrum.marchenko_pastur import MarchenkoPastur, largest_noise_square
from countfactor.spectrum.powers import PowerSums
from countfactor.spectrum.rank import prepare


@pytest.mark.parametrize("ratio", [1, 1.3, 16, 500])
def test_marchenko_pastur_agrees_with_quadrature(ratio):
    law, levels = MarchenkoPastur(ratio, 2.5), [0.01, 0.3, 0.5, 0.99, 1]
    points = law.quantile(levels)
    assert [quad(law.density, law.lower, x)[0] for x in points] == pytest.approx(levels, abs=1e-7)
    assert law.cdf(points) == pytest.approx(levels, abs=1e-7)
    mean = quad(lambda x: x * law.density(x), law.lower, law.upper)[0]
    assert mean == pytest.approx(2.5 * ratio)


def test_noise_passes_its_edge_once_in_a_hundred_times():
    noise = np.random.default_rng(0).normal(size=(4000, 40, 15))
    largest = np.linalg.norm(noise, 2, axis=(1, 2)) ** 2
    assert 0.005 < np.mean(largest > largest_noise_square(40, 15)) < 0.015


def test_change_points_agree_with_bcp(reference):
    case = reference("changepoint")
    found = change_points(case["y"], np.random.default_rng(0), sweeps=200_000)
    np.testing.assert_allclose(found.probability, case["probability"], atol=0.006)
    np.testing.assert_allclose(found.mean, case["posterior_mean"], atol=0.01)


def test_change_points_agree_with_a_sum_over_all_partitions():
    y = np.array([5.0, 4.1, 4.6, 1.2, 0.3, 0.9, 2.5, 2.2])

    def weight(cuts):
        blocks = np.split(y, np.flatnonzero(cuts) + 1)
        k, within = len(blocks), sum(len(block) * block.var() for block in blocks)
        between = 8 * y.var() - within
        prior = quad(lambda p: p ** (k - 1) * (1 - p) ** (8 - k), 0, 0.9)[0]
        return (
            prior * quad(lambda v: v ** ((k - 1) / 2) * (within + between * v) ** -3.5, 0, 0.2)[0]
        )

    partitions = [cuts for cuts in product([0, 1], repeat=7) if sum(cuts) < 4]
    exact = np.average(partitions, axis=0, weights=[weight(cuts) for cuts in partitions])
    found = change_points(y, np.random.default_rng(0), p0=0.9, sweeps=100_000)
    np.testing.assert_allclose(found.probability, [*exact, 0], atol=0.01)


def test_change_points_of_an_exact_step_and_of_a_constant():
    rng = np.random.default_rng(0)
    step = change_points(np.repeat([1e150, 0.0], [7, 13]), rng)
    np.testing.assert_allclose(step.probability, np.arange(20) == 6, atol=1e-3)
    assert not change_points(np.full(20, 3.0), rng).probability.any()


@pytest.mark.parametrize("rank", [0, 3, 40, 150])
def test_lanczos_finds_repeated_and_zero_eigenvalues(rank):
    rng = np.random.default_rng(0)
    truth = np.r_[np.repeat(0.8 ** np.arange(50), 3)[:rank], np.zeros(150 - rank)]
    basis = np.linalg.qr(rng.normal(size=(150, 150)))[0]
    operator = basis * truth @ basis.T
    values, vectors = leading_eigenpairs(
        operator.__matmul__, 150, 20, lambda _, residuals: residuals.max() < 1e-10, rng
    )
    np.testing.assert_allclose(values, truth[:20], atol=1e-12)
    np.testing.assert_allclose(operator @ vectors, vectors * values, atol=1e-9)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(20), atol=1e-10)


@pytest.mark.parametrize("counting", [False, True])
def test_sums_of_powers_agree_with_dense_ones(in_small_blocks, counting):
    rng = np.random.default_rng(0)
    X, beta, rows, columns = rng.poisson(1, (90, 70)) / 3, *map(rng.random, (70, 90, 70))
    X[3, 4] = np.nan
    in_small_blocks()
    sums = PowerSums(prepare(X, "edge", 2)[0], beta, counting)
    values = np.nan_to_num(X) > 0 if counting else np.nan_to_num(X)
    dense = (1 - beta) * values + beta * values**2
    np.testing.assert_allclose(sums.of_rows(columns), dense @ columns)
    np.testing.assert_allclose(sums.of_columns(rows), rows @ dense)
