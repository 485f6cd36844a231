"""Variational inference for x ~ Poisson(Σₖ lₖfₖ), with a prior learnt for each lₖ and each fₖ.

Rows and columns are treated alike, and called lines. Tables are factors × lines, so that each
prior reads one contiguous vector.
"""
