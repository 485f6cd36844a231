"""Chooses and names the features of Cell Ranger output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from countfactor.checks import listed
from countfactor.data.readers.assembly import assemble
from countfactor.data.readers.messages import log

_GENES = "Gene Expression"


def choose_genome(genomes: Sequence[str], genome: str | None) -> str:
    """One of several genomes that were counted into matrices of their own."""
    if genome is None and len(genomes) == 1:
        return genomes[0]
    if genome is None or genome not in genomes:
        problem = "it holds several genomes" if genome is None else f"it has no genome {genome!r}"
        raise ValueError(
            f"{problem}. Choose among {listed(genomes)} with --genome (genome= in Python)."
        )
    return genome


def select_features(
    X: Any,
    obs: pd.DataFrame | None,
    var: pd.DataFrame | None,
    genome: str | None,
    feature_types: str | Sequence[str] | None,
) -> AnnData:
    """The cells × features matrix of the wanted features, whose symbols index `var`."""
    whole = assemble(X, obs, var)
    var = whole.var
    types = _of_types(var, feature_types)
    keep = types & _of_genome(var, genome)
    if not keep.any():
        raise ValueError(f"the genome {genome!r} has no features of the chosen types.")
    if not types.all():
        sizes = var["feature_types"][~types].value_counts()
        left_out = ", ".join(f"{size:,} {kind}" for kind, size in sizes.items())
        log.warning('Left out these features: %s. feature_types="all" keeps them.', left_out)
    if others := int((types & ~keep).sum()):
        log.info("Left out %s features that are not of the genome %r.", f"{others:,}", genome)
    var = var[keep].copy()
    if "gene_ids" in var and not var.index.is_unique:
        repeated = listed(var.index[var.index.duplicated()].unique())
        log.info("Repeated symbols got the suffixes -1, -2, ...: %s.", repeated)
        var.index = make_index_unique(var.index)
    return assemble(X if keep.all() else X[:, keep], whole.obs, var)


def _of_types(var: pd.DataFrame, wanted: str | Sequence[str] | None) -> np.ndarray:
    types = var.get("feature_types", pd.Series(_GENES, var.index))
    present = list(types.unique())
    if wanted == "all" or (wanted is None and len(present) <= 1):
        return np.ones(len(var), bool)
    names = [_GENES] if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if absent := [name for name in names if name not in present]:
        raise ValueError(
            f"it has no features of type {listed(absent)}. "
            f"Choose among {listed(present)} with feature_types=."
        )
    return types.isin(names).to_numpy()


def _of_genome(var: pd.DataFrame, genome: str | None) -> np.ndarray:
    if genome is None:
        return np.ones(len(var), bool)
    if "genome" in var:
        genomes = var["genome"]
    else:
        # A folder names its genomes only by a prefix of the ids, padded with underscores.
        ids = pd.Series(var.get("gene_ids", var.index))
        if (matches := ids.str.startswith(f"{genome}_").to_numpy(bool)).any():
            return matches
        genomes = ids.str.extract(r"^([^_]+)_", expand=False).fillna("")
    present = [name for name in genomes.unique() if name]
    if not present:
        raise ValueError(f"its features have no genome, so {genome!r} cannot be chosen.")
    return (genomes == choose_genome(present, genome)).to_numpy()
