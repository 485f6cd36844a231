"""Clocks, memory gauges and R, for the benchmarks."""

import json
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
from scipy import io, sparse


def timed(call, repeats=1):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)), result


def peak_bytes(call):
    """The most memory that the call's arrays and objects hold at once. Tracing slows it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextmanager
def watching_memory():
    """Yield an object whose `peak` is the largest resident size of this process so far."""
    gauge, done, process = SimpleNamespace(peak=0), threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.02):
            gauge.peak = max(gauge.peak, process.memory_info().rss)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield gauge
    finally:
        done.set()
        thread.join()


def iteration_seconds(model):
    return float(np.median(np.diff(model.history_.seconds)))


class R:
    """Runs a program with arrays in its variables. It must end by calling `answer(numbers)`."""

    def __init__(self, command="Rscript"):
        self.command = shlex.split(command)

    def has(self, package):
        if not shutil.which(self.command[0]):
            return False
        probe = [*self.command, "-e", f"library({package})"]
        return subprocess.run(probe, capture_output=True).returncode == 0

    def run(self, program, **arrays):
        with tempfile.TemporaryDirectory() as folder:
            answer = Path(folder, "answer")
            lines = [
                f"answer <- function(x) cat(sprintf('%.17g', x), file = {json.dumps(str(answer))})",
                "seconds <- function(x) system.time(x)[['elapsed']]",
            ]
            for name, array in arrays.items():
                path, is_sparse = Path(folder, f"{name}.mtx"), sparse.issparse(array)
                io.mmwrite(path, sparse.coo_array(array, dtype=float), symmetry="general")
                kind = "CsparseMatrix" if is_sparse else "matrix"
                lines.append(f"{name} <- as(Matrix::readMM({json.dumps(str(path))}), '{kind}')")
            script = Path(folder, "program.R")
            script.write_text("\n".join([*lines, program]))
            done = subprocess.run([*self.command, script], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            return np.loadtxt(answer, ndmin=1)
