"""The empirical Bayes models and the rows' dispersions, with their rows beside the blocks."""

import os
import signal
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import pytest
from distributed.comm import tcp
from scipy import sparse

import countfactor as cf
from countfactor.data import spread
from countfactor.data.containers import as_matrix
from countfactor.data.runner import Runner
from countfactor.data.spread import RowStore, fetched, rowwise, summed, together
from countfactor.models import checkpoint, ebpmf
from countfactor.models.factorization import Factorization
from countfactor.solvers.ebmf import backfit
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebpmf.sweeps import Sweeps
from countfactor.solvers.newton import Newton

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
EXTRAS = {
    "weights": rng.choice([0, 1, 1, 1, 2], (240, 150)),
    "size_factors": rng.uniform(0.5, 2, 240),
    "batch": np.arange(240) % 2,
}
PINS = np.c_[np.ones(240), np.where(np.arange(240) < 100, np.nan, 0)]
MODELS = {
    **{v: partial(cf.EBMF, 3, variance=v) for v in ("feature", "shared", "sample", "both")},
    "log": partial(cf.LogEBMF, 4),
    "grid": partial(cf.EBMF, 2, prior=("normal_scale_mixture", "normal")),
    "fixed": partial(cf.EBMF, 3, fixed_embedding=PINS, prior=("normal", "point_exponential")),
    "poisson": partial(cf.EBPMF, 4),
    "background": partial(cf.EBPMF, 3, background=True),
    "point mass": partial(cf.EBPMF, 2, prior=("point_mass", "gamma")),
    "dispersion": partial(cf.NegativeBinomialNMF, 2, dispersion="sample"),
    "dispersions": partial(cf.NegativeBinomialNMF, 2, dispersion="both"),
}


class Elsewhere(Runner):
    """Runs in this process, and counts what would be round trips."""

    resident, trips = False, 0

    def total(self, *arguments, **options):
        self.trips += 1
        return super().total(*arguments, **options)


def interleaved(matrix):
    return replace(matrix.grouped(np.arange(matrix.shape[0]) % 3), runner=Elsewhere())


@pytest.fixture(autouse=True)
def any_rows_are_spread(monkeypatch):
    monkeypatch.setattr(spread, "ROWS_PER_TRIP", 1)
    # Short fits then take both kinds of sweep.
    monkeypatch.setattr(backfit, "_MANY_SWEEPS", 2)


@pytest.fixture
def go_elsewhere(monkeypatch):
    def matrix(*arguments, matrix=Factorization._matrix):
        return interleaved(matrix(*arguments))

    return partial(monkeypatch.setattr, Factorization, "_matrix", matrix)


def in_two_blocks(X):
    return da.from_array(X, (X.shape[0] // 2, -1), asarray=False)


def test_spread_arithmetic_is_numpys_and_waits_for_a_total(X):
    matrix, table = interleaved(as_matrix(X)), rng.random((3, 240))
    held = RowStore(matrix).put(table)
    changed = held[1:] * np.array([[2.0], [3.0]])
    changed -= rowwise(np.sum, held, 0)
    wanted = table[1:] * np.array([[2.0], [3.0]]) - table.sum(axis=0)
    assert matrix.runner.trips == 0
    np.testing.assert_allclose(summed(np.sum, changed, 1), wanted.sum(axis=1))
    np.testing.assert_array_equal(fetched(changed), wanted)
    np.testing.assert_array_equal(fetched(held), table)
    assert spread.largest(changed) == wanted.max()
    for needs_every_row in np.asarray, np.sum, bool, list:
        with pytest.raises(TypeError):
            needs_every_row(held)


def test_the_blocks_keep_only_what_is_in_use(X):
    store = RowStore(interleaved(as_matrix(X)))
    values = store.put(np.zeros(240))
    for step in range(1, 5):
        values += 1
        assert summed(np.sum, values) == 240 * step
    assert [len(held) for held in store._held] == [2] * 3


def test_calls_made_together_share_their_round_trips(X):
    matrix, numbers = interleaved(as_matrix(X)), rng.random(240)
    held = RowStore(matrix).put(numbers)

    def level(values, rounds):
        found = 0.0
        for _ in range(rounds):
            found = summed(np.sum, np.maximum(values, found)) / 240
        return found

    found = together([partial(level, held, rounds) for rounds in (3, 0, 1, 2)])
    assert found == pytest.approx([level(numbers, rounds) for rounds in (3, 0, 1, 2)])
    assert matrix.runner.trips == 3


@pytest.mark.parametrize("options", [{}, EXTRAS], ids=["plain", "extras"])
@pytest.mark.parametrize("name", MODELS)
def test_spread_rows_reach_the_fit_in_memory(X, name, options, go_elsewhere, assert_same_fit):
    model = partial(MODELS[name], max_iter=20, tol=1e-5)
    wanted = model().fit(X, **options)
    embedding = wanted.transform(X, **options)
    go_elsewhere()
    assert_same_fit(model().fit(X, **options), wanted)
    np.testing.assert_allclose(wanted.transform(X, **options), embedding, atol=1e-5)


@pytest.mark.parametrize("name", ["both", "poisson"])
def test_spread_rows_resume_to_the_same_bits(X, name, go_elsewhere, tmp_path, monkeypatch):
    go_elsewhere()
    monkeypatch.setattr(checkpoint, "_SHARE_OF_TIME", np.inf)
    wanted, model = (MODELS[name](max_iter=8, checkpoint=path) for path in (None, tmp_path))

    def record(self, ascent, record=checkpoint.Checkpoint.record):
        record(self, ascent)
        if len(ascent.objectives) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "record", record)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    np.testing.assert_array_equal(model.fit(X).embedding_, wanted.fit(X).embedding_)


@pytest.mark.parametrize(
    ("model", "solver", "options"),
    [(cf.LogEBMF, Backfit, {"weights": EXTRAS["weights"]}), (cf.EBPMF, Sweeps, EXTRAS)],
    ids=["LogEBMF", "EBPMF"],
)
def test_a_cluster_that_loses_a_worker_reaches_the_fit_in_memory(
    client, X, model, solver, options, monkeypatch, assert_same_fit
):
    model = partial(model, 2, max_iter=4, prune=False)
    init = rng.random((240, 2)), rng.random((2, 150))
    wanted, advance, sweeps = model().fit(X, **options, init=init), solver.advance, []

    def advance_and_kill(self, *arguments):
        sweeps.append(self)
        if len(sweeps) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
        return advance(self, *arguments)

    monkeypatch.setattr(solver, "advance", advance_and_kill)
    assert_same_fit(model().fit(in_two_blocks(X), **options, init=init), wanted)
    assert len(sweeps) >= 3


@pytest.fixture
def bytes_of_a_sweep(client, monkeypatch):
    """What this process, which holds the client and the scheduler, sends and receives."""
    sizes, to_frames, from_frames = [], tcp.to_frames, tcp.from_frames

    def counted(frames):
        sizes.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    async def sent(*arguments, **options):
        return counted(await to_frames(*arguments, **options))

    monkeypatch.setattr(tcp, "to_frames", sent)
    monkeypatch.setattr(tcp, "from_frames", lambda f, **options: from_frames(counted(f), **options))
    monkeypatch.setattr(ebpmf, "_START_ITERATIONS", 0)
    counts = cf.simulate.poisson(500, 12, 2, depth=20).X
    start = cf.PoissonNMF(2).fit(counts)

    def measure(model, solver, copies):
        def advance(self, state, pace, advance=solver.advance):
            # The start's rows may not have been sent yet.
            advance(self, state, pace)
            sizes.clear()
            advance(self, state, pace)
            raise InterruptedError(sum(sizes))

        X = in_two_blocks(sparse.vstack([counts] * copies, "csr"))
        with monkeypatch.context() as patch, pytest.raises(InterruptedError) as stop:
            patch.setattr(solver, "advance", advance)
            model.fit(X, init=(np.tile(start.embedding_, (copies, 1)), start.components_))
        return stop.value.args[0]

    return measure


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (cf.LogEBMF(2, variance="both"), Backfit),
        (cf.EBPMF(2), Sweeps),
        (cf.NegativeBinomialNMF(2, dispersion="both"), Newton),
    ],
    ids=["LogEBMF", "EBPMF", "dispersion"],
)
def test_a_sweep_sends_nothing_for_each_row(bytes_of_a_sweep, model, solver):
    few, many = (bytes_of_a_sweep(model, solver, copies) for copies in (1, 81))
    # Half a number for each of the 40,000 rows that were added.
    assert 0 < many < few + 4 * 40_000


def test_a_few_rows_stay_on_the_client_and_so_travel(bytes_of_a_sweep, monkeypatch):
    monkeypatch.setattr(spread, "ROWS_PER_TRIP", 50_000)
    assert bytes_of_a_sweep(cf.LogEBMF(2), Backfit, 81) > 2 * 2 * 8 * 40_000
