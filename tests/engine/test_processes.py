"""The kernels in other processes: their cache, forks, interrupts and narrower registers."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import countfactor as cf

PRELUDE = """
import countfactor as cf
X = cf.simulate.poisson(500, 1000, 3).X
def fit(**settings):
    return cf.PoissonNMF(3, **settings).fit(X).log_likelihood_
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def command(code):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]


def run(code, **environment):
    done = subprocess.run(
        command(code), env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_second_process_compiles_nothing_even_at_a_new_rank(tmp_path):
    first = run("fit()", NUMBA_CACHE_DIR=str(tmp_path))
    assert first.stderr.count("compiling") == 1
    code = """
    from numba.core import event
    with event.install_recorder("numba:compile") as compiled:
        cf.PoissonNMF(7).fit(X)
    print(len(compiled.buffer))
    """
    second = run(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert (second.stdout.strip(), second.stderr) == ("0", "")


@posix
def test_a_forked_child_fits_as_its_parent_did():
    code = """
    import multiprocessing
    before = fit(n_jobs=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(fit, kwds={"n_jobs": 2}) == before)
    """
    assert run(code).stdout.strip() == "True"


@posix
def test_ctrl_c_stops_a_fit_and_the_next_one_works():
    code = """
    import sys
    before = fit(n_jobs=2)
    model = cf.PoissonNMF(3, tol=0, max_iter=10**9, n_jobs=2)
    try:
        print("fitting", flush=True)
        model.fit(X)
    except KeyboardInterrupt:
        print(hasattr(model, "embedding_"), fit(n_jobs=2) == before)
    """
    with subprocess.Popen(
        command(code),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].strip() == "False True"


def test_concurrent_fits_at_any_thread_count_give_one_answer():
    X = cf.simulate.poisson(800, 1500, 4).X
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda n: cf.PoissonNMF(4, n_jobs=n).fit(X), (1, 2, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other.embedding_, first.embedding_)
        np.testing.assert_array_equal(other.components_, first.components_)


def test_a_processor_without_wide_registers_gets_the_same_fit():
    X = cf.simulate.poisson(500, 1000, 3).X
    generic = float(run("print(fit())", NUMBA_CPU_NAME="generic").stdout)
    assert generic == pytest.approx(cf.PoissonNMF(3).fit(X).log_likelihood_, rel=1e-6)
