"""The evidence behind a choice of model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from countfactor.pl import style
from countfactor.selection.comparison import Comparison
from countfactor.selection.trials import BASELINE

_MARKERS = "osD^v<>"


def held_out(comparison: Any, *, ax: Axes | None = None) -> Axes:
    """The held-out score of each model against its rank, less that of the best, which is ringed.

    Bars are one paired standard error. Scores far below the rest are on a log scale.

    Parameters
    ----------
    comparison : the result of `compare`, or a model that has `comparison_`
    """
    comparison = getattr(comparison, "comparison_", comparison)
    if not isinstance(comparison, Comparison):
        raise ValueError(
            "held_out needs the result of compare, or a model from auto or n_components='auto'."
        )
    table = comparison.table[comparison.table["error"] == ""]
    ax = style.axes(ax, (7, 3.8))
    lines = _lines(table.drop(BASELINE, errors="ignore"))
    handles = [
        _drawn(ax, rows, style.factor_color(at), at) for at, rows in enumerate(lines.values())
    ]
    if BASELINE in table.index:
        lines[BASELINE] = table.loc[[BASELINE]]
        handles.append(_drawn(ax, lines[BASELINE], style.GREY, 0))
    best = table.at[comparison.best, "n_components"]
    ax.plot(best, 0, "o", markersize=12, markerfacecolor="none", color=style.INK)
    ax.axhline(0, color=style.GREY, linewidth=0.6, zorder=0)
    _scale(ax, table)
    ax.set(xlabel="Factors", ylabel=f"Held-out {comparison.measure}\nper entry, less the best's")
    ax.xaxis.set_major_locator(
        MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )
    options: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    for text in ax.legend(handles, style.shortened(lines), frameon=False, **options).get_texts():
        text.set(**style.PLAIN)
    return ax


def _lines(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """A line for each model. A lone point goes by its own name, as do unlike ones at one rank."""
    lines = {}
    for model, rows in table.groupby("model", sort=False):
        searched = all(str(name).startswith(f"{model} k=") for name in rows.index)
        if searched or (len(rows) > 1 and rows["n_components"].is_unique):
            lines[model] = rows.sort_values("n_components")
        else:
            lines |= {name: rows.loc[[name]] for name in rows.index}
    return lines


def _drawn(ax: Axes, rows: pd.DataFrame, color: str, position: int) -> Any:
    marker = _MARKERS[position % len(_MARKERS)]
    line: Any = {"color": color, "marker": marker, "markersize": 4, "linewidth": 1}
    return ax.errorbar(rows["n_components"], rows["delta"], rows["delta_se"], **line)


def _scale(ax: Axes, table: pd.DataFrame) -> None:
    """Linear as far as noise reaches, so that near ties and the baseline can both be seen."""
    errors = table.loc[table["delta_se"] > 0, "delta_se"]
    if len(errors):
        reach = 10 ** np.ceil(np.log10(2 * errors.median()))
        if table["delta"].min() < -3 * reach:
            ax.set_yscale("symlog", linthresh=reach, linscale=1.5)
            ax.yaxis.set_major_formatter("{x:g}")
            ax.autoscale(axis="y")
