"""`countfactor transform`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import countfactor as cf
from countfactor.cli import options
from countfactor.cli.console import say
from countfactor.cli.inputs import Source, labels, with_source
from countfactor.cli.results import Results

if TYPE_CHECKING:
    from anndata import AnnData


@click.command(short_help="Place new samples on a saved model's factors.")
@click.argument("saved", metavar="MODEL", type=click.Path(exists=True, path_type=Path))
@options.output("The folder for embedding.csv.", required=True)
@options.batch
@options.threads
@options.device
@with_source
def transform(
    saved: Path,
    source: Source,
    output: Path,
    force: bool,
    batch: str | None,
    n_jobs: int | None,
    device: str | None,
    memory_limit: str | None,
) -> None:
    """Write the embedding of INPUT's samples under MODEL, a model.h5 or the folder that has it.

    Features are matched by name. Those that INPUT lacks count as missing, not as zero.
    """
    saved = saved / "model.h5" if saved.is_dir() else saved
    if (output / "components.csv").exists():
        raise ValueError(f"{output} holds a fit, whose embedding.csv would be lost. Change -o.")
    results = Results.claim(output, ["embedding.csv"], force, [saved, source.path])
    # The machine that fitted the model may have had other hardware.
    model = cf.load(saved).set_params(
        n_jobs=n_jobs, device=device or "cpu", memory_limit=memory_limit
    )
    adata = source.read(counts=model.takes_counts)
    batches = labels(adata, batch, "--batch")
    if batches is None and model.batch_labels_ is not None:
        say(
            "The model has batches. Without --batch, the samples are taken to be of an average one."
        )
    _match_names(model, adata)
    embedding = model.set_output(transform="default").transform(adata, batch=batches)

    from countfactor.cli.tables import write_factors

    write = partial(write_factors, table=embedding, names=adata.obs_names, heading="sample")
    results.publish({"embedding.csv": write})
    say(f"Wrote embedding.csv to {results.folder}")


def _match_names(model: Any, adata: "AnnData") -> None:
    """Name the features by Cell Ranger's ids if the model does, and say how many it knows."""
    from countfactor.models.feature_matching import are_unnamed

    fitted: Any = getattr(model, "feature_names_in_", None)
    if are_unnamed(fitted) or are_unnamed(adata.var_names):
        return
    found = adata.var_names.isin(fitted).sum()
    if "gene_ids" in adata.var and (by_id := adata.var["gene_ids"].isin(fitted).sum()) > found:
        adata.var_names, found = adata.var["gene_ids"].astype(str).to_numpy(), by_id
    say(f"Found {found:,} of the model's {len(fitted):,} features")
