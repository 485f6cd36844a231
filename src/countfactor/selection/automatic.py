"""The model that the data support: its family, rank and scale."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any

import countfactor
from countfactor.checks import require_choice
from countfactor.models.factorization import Factorization
from countfactor.models.poisson_nmf import PoissonNMF
from countfactor.selection.choosing import check_settings, chosen
from countfactor.selection.dataset import Dataset

# From the simplest on: the earlier of two families wins if they are within noise.
_FAMILIES: dict[str, list[tuple[str, dict[str, str]]]] = {
    "poisson": [("PoissonNMF", {})],
    "ebpmf": [("EBPMF", {})],
    "log1p": [("Log1pNMF", {"c": "auto", "use_size_factors": "auto"})],
    "nb": [("NegativeBinomialNMF", {})],
    "glmpca": [("GLMPCA", {}), ("GLMPCA", {"family": "negative_binomial"})],
    "log-ebmf": [("LogEBMF", {"pseudocount": "auto"})],
}


def auto(
    X: Any,
    *,
    families: Collection[str] = ("poisson", "log1p", "nb", "glmpca", "log-ebmf"),
    n_components: int | str = "auto",
    weights: Any = None,
    size_factors: Any = None,
    batch: Any = None,
    **settings: Any,
) -> Factorization:
    """Choose a model on held-out counts, and fit it to all of X. The evidence is `comparison_`.

    The family, the rank, log1p's c and the pseudocount are searched. Within noise, fewer factors
    and the simpler family win. A large matrix is searched on a sample of its rows and features.

    Args:
        X: Samples × features, raw counts. NaN is a missing entry.
        families: Any of "poisson", "ebpmf", "log1p", "nb", "glmpca" and "log-ebmf".
        n_components: A number fixes the rank.
        weights, size_factors, batch: As for `fit`.
        settings: Any that the estimators share, such as `random_state`, `n_jobs` or `verbose`.
    """
    shared = [field.name for field in fields(Factorization)]
    for name in settings:
        require_choice("Each setting of auto", name, shared)
    check_settings(PoissonNMF(n_components, **settings))
    templates = [
        getattr(countfactor, name)(n_components, **own, **settings)
        for family in _checked_families(families)
        for name, own in _FAMILIES[family]
    ]
    per_row = {"size_factors": size_factors, "batch": batch}
    data = Dataset.of(X, weights=weights, memory_limit=settings.get("memory_limit"), **per_row)
    data.require_counts("auto")
    return chosen(templates, data)


def _checked_families(families: Any) -> list[str]:
    asked = [families] if isinstance(families, str) else families
    if not isinstance(asked, Collection) or not len(asked):
        raise ValueError(f"families must list some of {', '.join(_FAMILIES)}, not {families!r}.")
    for family in asked:
        require_choice("Each of families", family, _FAMILIES)
    return [family for family in _FAMILIES if family in asked]
