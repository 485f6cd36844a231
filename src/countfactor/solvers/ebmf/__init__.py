"""Variational empirical Bayes for y ~ N(LFᵀ, noise), with a prior for each column of L and of F."""
