"""The tuned backend: Numba kernels on vector registers, run by a pool of threads."""
