"""Fills the page's template."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from countfactor import pl
from countfactor.checks import require_column, require_fitted
from countfactor.data.containers import is_anndata
from countfactor.files import atomic_path, writable_path
from countfactor.interpret.markers import markers as find_markers
from countfactor.models.summary import fit_facts
from countfactor.pl.row_order import checked_groups
from countfactor.pl.style import relabelled
from countfactor.priors import Prior
from countfactor.reporting import factor_tables
from countfactor.reporting.figures import inline_figure

_PACKAGES = ("countfactor", "numpy", "scipy", "numba", "scikit-learn")


def report(
    model: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    groups: Any = None,
    labels: Any = None,
    markers: pd.DataFrame | None = None,
    title: str | None = None,
    command: str | None = None,
) -> Path:
    """Write one HTML file that needs no network, and return its path.

    It has the evidence for the choice of model, the structure plot, each factor's markers in a
    searchable table, and the settings that repeat the run.

    Parameters
    ----------
    model : a fitted estimator
    X : the matrix that it was fitted to
    groups : a label for each sample, or the name of a column of `X.obs`
    labels : Series or dict
        What to call each feature. By default, the gene symbols in `X.var`, if it has them.
    markers : DataFrame
        By default, `cf.markers(model, X)`. A model that is not of counts lists weights instead.
    title : str
        The page's heading.
    command : str
        The shell command that repeats the run.
    """
    require_fitted("model", model)
    path = writable_path(path)
    if isinstance(groups, str) and is_anndata(X):
        groups = require_column("groups", X, "obs", groups)
    if groups is not None:
        groups = checked_groups(groups, len(model.embedding_), model.sample_names_)
    labels = factor_tables.gene_symbols(X) if labels is None else labels
    usual_contrast = markers is None
    if markers is None and model.takes_counts and model.n_components_:
        markers = find_markers(model, X)

    comparison = getattr(model, "comparison_", None)
    page = _template().render(
        title=title or f"{type(model).__name__} report",
        model_name=type(model).__name__,
        facts=fit_facts(model),
        converged=model.converged_,
        comparison=comparison,
        scores=None if comparison is None else inline_figure(pl.held_out, comparison),
        structure=inline_figure(pl.structure, model, groups=groups),
        convergence=inline_figure(pl.convergence, model),
        **_factors(model, markers, labels, groups),
        usual_contrast=usual_contrast,
        command=command,
        code=_code(model),
        versions={"Python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
    )
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return path


def _factors(model: Any, markers: pd.DataFrame | None, labels: Any, groups: Any) -> dict[str, Any]:
    rows = leading = factor_tables.leading_rows(model)
    heatmap = None
    if markers is not None:
        heatmap = inline_figure(pl.marker_heatmap, markers, labels=labels)
        rows = factor_tables.marker_rows(markers, model.n_components_)
    rows, leading = (t.assign(label=relabelled(t["feature"], labels)) for t in (rows, leading))
    return {
        "factors": factor_tables.overview(model, rows, leading, groups),
        "rows": list(rows.itertuples(index=False)),
        "rows_per_factor": factor_tables.rows_per_factor(model.n_components_),
        "tested": markers is not None,
        "relabelled": labels is not None,
        "heatmap": heatmap,
    }


def _code(model: Any) -> str:
    chosen = model.get_params(deep=False)
    settings = "".join(f"    {name}={_literal(name, value)},\n" for name, value in chosen.items())
    batch = "" if model.batch_labels_ is None else ", batch=batch"
    return f"model = cf.{type(model).__name__}(\n{settings}).fit(X{batch})"


def _literal(name: str, value: Any) -> str:
    """A setting as Python. A table or a random generator is left to a variable of that name."""
    if isinstance(value, np.generic | os.PathLike):
        value = value.item() if isinstance(value, np.generic) else os.fspath(value)
    if isinstance(value, tuple | list) and len(value) == 2:
        return f"({', '.join(_literal(f'{name}[{at}]', item) for at, item in enumerate(value))})"
    if isinstance(value, Prior):
        given = {key: v for key, v in value.parameters.items() if v is not None}
        listed = "".join(f"{key}={np.asarray(v).tolist()!r}, " for key, v in given.items())
        return f"cf.priors.{type(value).__name__}({listed}fixed={value.fixed!r})"
    return repr(value) if value is None or isinstance(value, int | float | str) else name


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("countfactor.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")
