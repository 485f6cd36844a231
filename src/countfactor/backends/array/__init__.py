"""The block operations in plain array code: the tuned kernels' oracle on NumPy, a GPU on CuPy."""
