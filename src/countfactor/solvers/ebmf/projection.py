"""The posterior of rows with F and the priors frozen. Each row starts and stops on its own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from countfactor.priors.normal_means.base import log_normal
from countfactor.solvers.ebmf.backfit import Backfit
from countfactor.solvers.ebmf.coupling import Coupling, normal_means, overlap
from countfactor.solvers.ebmf.observed import ROWS, Observed
from countfactor.solvers.ebmf.state import Fit, Half, Vector

_MOST_SWEEPS = 1000
# A row stops once no mean moves by this share of its standard error.
_TOL = 1e-5
_GRAM_NUMBERS = 1 << 23


@dataclass(frozen=True)
class Rows:
    """Tables with a column for each row of the data."""

    mean: np.ndarray
    variance: np.ndarray
    x: np.ndarray
    s: np.ndarray
    noise: np.ndarray

    @classmethod
    def at(cls, mean: np.ndarray, noise: np.ndarray) -> Self:
        variance, x, s = np.zeros((3, *mean.shape))
        return cls(mean, variance, x, s, noise)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(table[..., rows] for table in vars(self).values()))

    def put(self, rows: np.ndarray, values: Self) -> None:
        for table, new in zip(vars(self).values(), vars(values).values(), strict=True):
            table[..., rows] = new


@dataclass(frozen=True)
class _Quadratics:
    """Each row's Σ_j wτ·E(y − η)² = squares − 2·targets·l + E lᵀ·gram·l, with a row a column."""

    squares: np.ndarray
    targets: np.ndarray
    # A single one stands for all rows if none has missing entries.
    gram: np.ndarray
    counts: np.ndarray
    gain: np.ndarray
    known: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(t if t.shape[-1] == 1 else t[..., rows] for t in vars(self).values()))

    def residuals(self, rows: Rows) -> np.ndarray:
        total = self.squares.copy()
        for k, (mean, variance) in enumerate(zip(rows.mean, rows.variance, strict=True)):
            total += mean * (overlap(self.gram[k], rows.mean) - 2 * self.targets[k])
            total += variance * self.gram[k, k]
        return self.gain * np.maximum(total, 0)


@dataclass(frozen=True)
class Projection:
    data: Observed
    columns: Half
    # Their priors and known entries are used.
    vectors: tuple[Vector, ...]
    # The bound on each row's share of the noise; None if that is always 1.
    least_noise: float | None
    # The share of a row that has no entries to estimate it from.
    usual_noise: float

    def solved(self, rival: Half | None = None) -> Half:
        """A row also starts from `rival`, if given, and keeps the result with the higher ELBO."""
        n, rank = self.data.shape[ROWS], len(self.vectors)
        solution = Rows.at(np.zeros((rank, n)), np.ones(n))
        numbers = n * rank * (1 if self.data.shortfall is None else rank)
        for chosen in np.array_split(np.arange(n), min(n, 1 + numbers // _GRAM_NUMBERS)):
            problem = self._quadratics(chosen)
            rows = self._converged(problem, self._start(problem))
            if rival is not None:
                start = Rows.at(rival.means[:, chosen], rival.noise[chosen])
                other = self._converged(problem, start)
                better = np.flatnonzero(self._elbos(problem, other) > self._elbos(problem, rows))
                rows.put(better, other.take(better))
            solution.put(chosen, rows)
        return self._half(solution)

    def _quadratics(self, rows: np.ndarray) -> _Quadratics:
        data, rank = self.data.take_rows(rows), len(self.vectors)
        coupling = Coupling(data, ROWS, self.columns)
        known = np.full((rank, len(rows)), np.nan)
        for k, vector in enumerate(self.vectors):
            if vector.known is not None:
                known[k] = vector.known[rows]
        squares = data.squares(ROWS, coupling.precision)
        counts = self.data.counts[ROWS][rows]
        return _Quadratics(
            squares, coupling.targets(), coupling.gram(), counts, data.row_gain, known
        )

    def _start(self, problem: _Quadratics) -> Rows:
        """The posterior means under normal priors with the moments of the true ones."""
        rows = Rows.at(np.nan_to_num(problem.known), np.full(len(problem.gain), self.usual_noise))
        free = [k for k, vector in enumerate(self.vectors) if not vector.is_given]
        if free:
            centre, variance = np.array([self.vectors[k].prior.moments() for k in free]).T
            centre += [self.vectors[k].prior.mode for k in free]
            rows.mean[free] = centre[:, None]
            slopes = [problem.targets[k] - overlap(problem.gram[k], rows.mean) for k in free]
            sd = np.sqrt(variance)
            scaled = np.moveaxis(problem.gram[np.ix_(free, free)], 2, 0) * np.outer(sd, sd)
            values, axes = np.linalg.eigh(scaled)
            along = ((np.transpose(slopes) * sd)[:, None] @ axes)[:, 0]
            along /= np.maximum(values, 0) + (rows.noise / problem.gain)[:, None]
            rows.mean[free] += ((axes @ along[..., None])[..., 0] * sd).T
        self._refit_noise(problem, rows)
        return rows

    def _converged(self, problem: _Quadratics, rows: Rows) -> Rows:
        moving, part = np.arange(len(rows.noise)), rows
        for _ in range(_MOST_SWEEPS):
            going = self._swept(problem, part) > _TOL
            if not going.all():
                rows.put(moving, part)
                kept = np.flatnonzero(going)
                moving, part, problem = moving[kept], part.take(kept), problem.take(kept)
                if not len(kept):
                    return rows
        rows.put(moving, part)
        return rows

    def _swept(self, problem: _Quadratics, rows: Rows) -> np.ndarray:
        """Update the rows in place, and return how far each moved."""
        before = rows.noise.copy()
        precision, moved = problem.gain / before, np.zeros(len(before))
        for k, vector in enumerate(self.vectors):
            if vector.is_given:
                continue
            curvature, known = problem.gram[k, k], problem.known[k]
            target = problem.targets[k] - overlap(problem.gram[k], rows.mean)
            x, s = normal_means(target + curvature * rows.mean[k], curvature, precision)
            if vector.known is not None:
                s[~np.isnan(known)], vector = np.inf, replace(vector, known=known)
            solved = vector.conditioned(x, s)
            np.maximum(moved, np.abs(solved.mean - rows.mean[k]) / s, out=moved)
            rows.mean[k], rows.variance[k] = solved.mean, solved.variance
            rows.x[k], rows.s[k] = x, s
        self._refit_noise(problem, rows)
        return np.maximum(moved, np.abs(rows.noise / before - 1))

    def _refit_noise(self, problem: _Quadratics, rows: Rows) -> None:
        if self.least_noise is not None:
            seen = problem.counts > 0
            np.divide(problem.residuals(rows), problem.counts, out=rows.noise, where=seen)
            np.maximum(rows.noise, self.least_noise, out=rows.noise)

    def _elbos(self, problem: _Quadratics, rows: Rows) -> np.ndarray:
        """Each row's part of the ELBO, less a constant."""
        elbos = -0.5 * (problem.counts * np.log(rows.noise) + problem.residuals(rows) / rows.noise)
        for k, vector in enumerate(self.vectors):
            seen = np.isfinite(rows.s[k])
            if not vector.is_given and seen.any():
                x, s = rows.x[k, seen] - vector.prior.mode, rows.s[k, seen]
                marginal, mean, variance, _ = vector.prior.condition(x, s)
                elbos[seen] += marginal - log_normal(x - mean, s) + 0.5 * variance / s**2
        return elbos

    def _half(self, rows: Rows) -> Half:
        vectors = (
            v if v.is_given else v.conditioned(x, s)
            for v, x, s in zip(self.vectors, rows.x, rows.s, strict=True)
        )
        return Half(tuple(vectors), rows.noise)


def settled(backfit: Backfit, fit: Fit) -> Fit:
    """Solve the rows as new ones would be, keeping better old ones only if the ELBO needs them."""
    rows, columns = fit.halves
    least, usual = least_row_noise(backfit, fit), float(np.median(rows.noise))
    projection = Projection(backfit.data, columns, rows.vectors, least, usual)
    fresh = backfit.evaluated((projection.solved(), columns))
    if fresh.objective >= fit.objective:
        return fresh
    best = backfit.evaluated((projection.solved(rival=rows), columns))
    return best if best.objective >= fit.objective else fit


def least_row_noise(backfit: Backfit, fit: Fit) -> float | None:
    noise = backfit.noise
    return float(np.min(noise.least(ROWS, fit.halves[1].noise))) if noise.varies(ROWS) else None
