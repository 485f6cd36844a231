"""The evidence behind a rank."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from countfactor.checks import require_integer
from countfactor.pl import style
from countfactor.spectrum.barry_hartigan import ChangePoints
from countfactor.spectrum.rank import RankEstimate

_SIGNAL, _REST, _NOISE, _MARK = style.BLUE, style.GREY, style.VERMILION, style.INK


def scree(estimate: RankEstimate, *, n_shown: int | None = None, ax: Axes | None = None) -> Axes:
    """The eigenvalues against those of pure noise, on a log scale if they span a decade.

    By default, those counted are shown with the 30 that follow.
    """
    rank = _checked(estimate).rank
    shown = slice(rank + 30 if n_shown is None else require_integer("n_shown", n_shown, 1))
    eigenvalues, noise = estimate.eigenvalues[shown], estimate.noise[shown]
    ax = _by_component(ax, "Eigenvalue", len(eigenvalues))
    _points(ax, eigenvalues, rank)
    ax.plot(_positions(noise), noise, color=_NOISE, label="Pure noise")
    ax.axhline(estimate.edge, color=_MARK, linestyle=":", linewidth=1, label="Noise edge")
    positive = eigenvalues[eigenvalues > 0]
    if len(positive) and positive[0] > 10 * positive[-1]:
        ax.set_yscale("log", nonpositive="mask")
    ax.set_title(str(estimate).capitalize(), fontsize="medium")
    ax.legend(frameon=False, loc="upper right")
    return ax


def change_probabilities(estimate: RankEstimate, *, ax: Axes | None = None) -> Axes:
    """The posterior probability of a change in the spectrum after each component."""
    probability = _changes(estimate).probability
    ax = _by_component(ax, "Probability of a change after it", len(probability))
    positions = _positions(probability)
    ax.bar(positions, probability, color=np.where(positions <= estimate.rank, _SIGNAL, _REST))
    ax.set_ylim(0, 1.02)
    ax.set_title(str(estimate).capitalize(), fontsize="medium")
    return ax


def change_means(estimate: RankEstimate, *, ax: Axes | None = None) -> Axes:
    """The eigenvalues less those of noise, with their posterior mean between changes."""
    changes = _changes(estimate)
    ax = _by_component(ax, "Eigenvalue less noise", len(changes.series))
    _points(ax, changes.series, estimate.rank)
    positions = _positions(changes.mean)
    ax.step(positions, changes.mean, where="mid", color=_NOISE, label="Posterior mean")
    sizes = np.abs(changes.series)
    linear = max(np.median(sizes), estimate.edge)
    if sizes.max() > 30 * linear > 0:
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(linear)))
    ax.legend(frameon=False, loc="upper right")
    return ax


def _checked(estimate: object) -> RankEstimate:
    if not isinstance(estimate, RankEstimate):
        raise ValueError("estimate must be what cf.estimate_rank(X) returns.")
    return estimate


def _changes(estimate: RankEstimate) -> ChangePoints:
    changes = _checked(estimate).change_points
    if changes is None:
        raise ValueError(
            f"An estimate by method={estimate.method!r} has no change points. "
            "Use method='changepoint' or 'double_changepoint'."
        )
    return changes


def _by_component(ax: Axes | None, label: str, count: int) -> Axes:
    ax = style.axes(ax, (5, 3.5))
    ax.set(xlabel="Component", ylabel=label, xlim=(0, count + 1))
    ax.xaxis.set_major_locator(MaxNLocator(nbins="auto", steps=[1, 2, 5, 10], integer=True))
    return ax


def _points(ax: Axes, values: np.ndarray, rank: int) -> None:
    positions = _positions(values)
    for part, color, label in (slice(rank), _SIGNAL, "Counted"), (slice(rank, None), _REST, "Rest"):
        if len(values[part]):
            ax.plot(positions[part], values[part], "o", color=color, markersize=4, label=label)


def _positions(values: np.ndarray) -> np.ndarray:
    return np.arange(1, len(values) + 1)
