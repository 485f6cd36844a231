"""Special functions as branch-free arithmetic, which runs on arrays and compiles to SIMD code."""
