"""The block operations, and the implementations of them that a fit can run on."""

import numbers

import joblib

from countfactor.backends.interface import Backend


def select_backend(device: str = "cpu", n_jobs: int | None = None) -> Backend:
    if device == "cpu":
        from countfactor.backends.cpu.backend import CpuBackend

        return CpuBackend(thread_count(n_jobs))
    if device == "cuda":
        from countfactor.backends.array.cuda import CudaBackend, require_card

        require_card()
        return CudaBackend()
    raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}.")


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a non-zero whole number or None, not {n_jobs!r}.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, joblib.cpu_count() + 1 + int(n_jobs or -1))
