"""`countfactor fit`."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import countfactor as cf
from countfactor.cli import options
from countfactor.cli.cluster import connect, on_cluster
from countfactor.cli.console import command_line, say
from countfactor.cli.inputs import Source, labels, with_source
from countfactor.cli.models import MODELS, build, given, parse_setting
from countfactor.cli.results import Results

if TYPE_CHECKING:
    from anndata import AnnData

FIT_FILES = ("model.h5", "embedding.csv", "components.csv", "report.html")


@click.command(short_help="Fit a model, and write its factors and a report.")
@options.output("The folder for the results.", required=True)
@click.option(
    "-k", "n_components", type=options.Rank(), default="auto", help="Factors.  [default: auto]"
)
@click.option(
    "--model",
    type=click.Choice([*MODELS, "auto"]),
    default="auto",
    help="auto takes the one that best predicts held-out counts.  [default: auto]",
)
@click.option(
    "--set",
    "own_settings",
    type=parse_setting,
    multiple=True,
    metavar="NAME=VALUE",
    help="A setting of the model, such as c=0.1 for log1p; repeatable.",
)
@options.batch
@click.option("--groups", metavar="COLUMN", help="Labels of samples, to group the report's plot.")
@options.max_iter
@click.option("--tol", type=click.FloatRange(min=0), metavar="X", help="The stopping tolerance.")
@click.option("--n-init", type=click.IntRange(min=1), metavar="N", help="Keep the best of N fits.")
@options.seed
@options.threads
@options.device
@click.option(
    "--checkpoint",
    type=options.Folder(),
    metavar="DIR",
    help="Save progress here, and resume from it.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Fit on this Dask scheduler's workers.")
@with_source
def fit(
    source: Source,
    output: Path,
    force: bool,
    model: str,
    own_settings: tuple[tuple[str, Any], ...],
    batch: str | None,
    groups: str | None,
    scheduler: str | None,
    **shared_settings: Any,
) -> None:
    """Factorize INPUT, and write embedding.csv, components.csv, model.h5 and report.html.

    INPUT is an .h5ad file or .zarr store, a Cell Ranger folder or .h5 file, an .mtx or .npz file,
    or a .csv or .tsv table. Its rows are the samples, unless you give --transpose.
    """
    if own_settings and model == "auto":
        raise click.UsageError("--set needs a --model other than auto.")
    results = Results.claim(output, FIT_FILES, force, [source.path])
    settings = given(shared_settings) | dict(own_settings)
    estimator = None if model == "auto" else build(model, settings)
    if scheduler:
        connect(scheduler)
    adata = source.read(counts=estimator is None or estimator.takes_counts, lazily=bool(scheduler))
    if scheduler:
        adata = on_cluster(adata)
    batches, grouping = labels(adata, batch, "--batch"), labels(adata, groups, "--groups")
    if grouping is not None:
        from countfactor.pl.row_order import checked_groups

        grouping = checked_groups(grouping, adata.n_obs, None)

    started = time.perf_counter()
    if estimator is None:
        estimator = cf.auto(adata, batch=batches, **settings)
    else:
        estimator.fit(adata, batch=batches)
    outcome = described(estimator, started)
    # Saving comes first, so that no failure in what follows can cost the fit.
    write_fit(results, estimator, adata)
    say(outcome)
    write_report(results, estimator, adata, grouping, source.path.resolve().name)


def described(model: Any, started: float) -> str:
    factors = f"{model.n_components_} factor{'' if model.n_components_ == 1 else 's'}"
    fitted = (
        f"Fitted {type(model).__name__} with {factors} in {time.perf_counter() - started:.1f} s"
    )
    comparison = getattr(model, "comparison_", None)
    return fitted if comparison is None else f"{comparison.explanation}\n{fitted}"


def write_fit(results: Results, model: Any, adata: "AnnData") -> None:
    from countfactor.cli.tables import write_factors

    results.publish(
        {
            "model.h5": model.save,
            "embedding.csv": partial(
                write_factors, table=model.embedding_, names=adata.obs_names, heading="sample"
            ),
            "components.csv": partial(
                write_factors, table=model.components_.T, names=adata.var_names, heading="feature"
            ),
        }
    )


def write_report(results: Results, model: Any, adata: "AnnData", groups: Any, title: str) -> None:
    page = results.folder / FIT_FILES[-1]
    try:
        cf.report(model, adata, page, groups=groups, title=title, command=command_line())
    except BaseException as error:
        error.add_note(f"The fit is saved in {results.folder}, but has no report.")
        raise
    say(f"Wrote {', '.join(FIT_FILES)} to {results.folder}")
