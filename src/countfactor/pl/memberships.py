"""The structure plot (Rosenberg and others, 2002)."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from sklearn.utils.validation import check_is_fitted

from countfactor.factor_names import factor_names
from countfactor.pl import style
from countfactor.pl.row_order import Group, checked_groups, shown_groups

_LEGEND_ROWS = 15


def structure(
    model: Any,
    *,
    groups: Any = None,
    max_samples: int = 2000,
    random_state: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """A stacked bar of factors for each sample, with similar samples side by side.

    Models with `topics` show proportions. Other non-negative embeddings show each factor over its
    largest value, and signed ones stack their negative values downwards.

    Parameters
    ----------
    model : a fitted estimator, or an n × k array that is drawn as it is
    groups : a label for each sample
        Groups follow the order of a categorical's categories, or else their sorted order.
    max_samples : int
        About this many random samples are drawn, with at least 30 from each group that has them.
    """
    table, names, meaning = _heights(model)
    labels = checked_groups(groups, len(table), names)
    if not table.size:
        return style.notice(ax, "The model has no factors.")
    shown = shown_groups(table, labels, max_samples, np.random.default_rng(random_state))
    columns = -(-table.shape[1] // _LEGEND_ROWS)
    size = (max(8, 0.25 * len(shown)) + columns, 3 + 0.6 * (columns > 1) + (groups is not None))
    ax = style.axes(ax, size)
    spans = _spans(shown)
    edges, heights = _bars(table, shown, spans)
    _stack(ax, edges, heights)
    ax.set(xlim=(0, 1), ylabel=meaning)
    ax.margins(y=0)
    ax.spines["bottom"].set_visible(False)
    _label_samples(ax, shown, spans, len(table), grouped=groups is not None)
    _legend(ax, table.shape[1], columns)
    return ax


def _heights(model: Any) -> tuple[np.ndarray, pd.Index | None, str]:
    if not hasattr(model, "fit"):
        table = np.asarray(model, dtype=np.float64)
        if table.ndim != 2 or not np.isfinite(table).all():
            raise ValueError("model must be a fitted estimator, or a finite n × k array.")
        return table, model.index if isinstance(model, pd.DataFrame) else None, "Membership"
    check_is_fitted(model)
    table, names = model.embedding_, model.sample_names_
    if hasattr(model, "topics") and table.size:
        return model.topics()[0], names, "Proportion"
    if (table < 0).any():
        return table, names, "Embedding"
    largest = table.max(axis=0)
    return table / np.where(largest > 0, largest, 1), names, "Membership (each up to 1)"


def _spans(groups: list[Group]) -> np.ndarray:
    """Where each group starts and ends. Small ones are widened enough to be labelled."""
    widths = np.maximum([group.share for group in groups], min(0.03, 2 / len(groups)))
    gap = min(0.008, 0.15 / len(groups))
    ends = np.cumsum(widths + gap) - gap
    return np.column_stack([ends - widths, ends]) / ends[-1]


def _bars(
    table: np.ndarray, groups: list[Group], spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bars' left edges and heights. An empty bar closes each group."""
    edges = [np.linspace(*span, len(g.rows) + 1) for g, span in zip(groups, spans, strict=True)]
    heights = [np.pad(table[group.rows], ((0, 1), (0, 0))) for group in groups]
    return np.concatenate(edges), np.concatenate(heights)


def _stack(ax: Axes, edges: np.ndarray, heights: np.ndarray) -> None:
    above, below = np.maximum(heights, 0).cumsum(axis=1), np.minimum(heights, 0).cumsum(axis=1)
    ends = np.where(heights >= 0, above, below)
    lows, highs = np.minimum(ends, ends - heights), np.maximum(ends, ends - heights)
    for factor, (low, high) in enumerate(zip(lows.T, highs.T, strict=True)):
        color = style.factor_color(factor)
        ax.fill_between(
            edges, low, high, step="post", color=color, lw=0, antialiased=False, rasterized=True
        )
        _number(ax, factor, edges, low, high, least=0.07 * (above.max() - below.min()))


def _number(
    ax: Axes, factor: int, edges: np.ndarray, low: np.ndarray, high: np.ndarray, least: float
) -> None:
    """Write the factor's number where its band has most room, so that colour is not needed."""
    grid = np.linspace(0, 1, 1000)
    bars = np.searchsorted(edges, grid, side="right") - 1
    for reach in (61, 31, 15):
        floor = maximum_filter1d(low[bars], reach, mode="constant", cval=high.max())
        ceiling = minimum_filter1d(high[bars], reach, mode="constant", cval=low.min())
        best = np.argmax(ceiling - floor)
        if ceiling[best] - floor[best] > least:
            ink, middle = style.ink_on(style.factor_color(factor)), (floor + ceiling)[best] / 2
            ax.text(grid[best], middle, str(factor), color=ink, size=8, ha="center", va="center")
            return


def _label_samples(
    ax: Axes, groups: list[Group], spans: np.ndarray, count: int, *, grouped: bool
) -> None:
    drawn = sum(len(group.rows) for group in groups)
    ax.set_xlabel(f"{count:,} samples" if drawn == count else f"{drawn:,} of {count:,} samples")
    if not grouped:
        ax.set_xticks([])
        return
    names = style.shortened(group.name for group in groups)
    level = (np.diff(spans).ravel() * 90 > [len(name) for name in names]).all()
    slant = {} if level else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(spans.mean(axis=1), names, fontsize="small", **slant, **style.PLAIN)


def _legend(ax: Axes, count: int, columns: int) -> None:
    patches = [
        Patch(color=style.factor_color(factor), label=name)
        for factor, name in enumerate(factor_names(count))
    ]
    ax.legend(
        handles=patches,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        handlelength=1,
        labelspacing=0.3,
        columnspacing=1,
        borderpad=0,
    )
