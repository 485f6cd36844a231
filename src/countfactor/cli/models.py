"""The estimators by their names on the command line."""

import ast
from typing import Any

import click

import countfactor as cf

COUNT_MODELS = {
    "poisson": "PoissonNMF",
    "log1p": "Log1pNMF",
    "nb": "NegativeBinomialNMF",
    "glmpca": "GLMPCA",
    "ebpmf": "EBPMF",
    "log-ebmf": "LogEBMF",
}
MODELS = COUNT_MODELS | {"gaussian": "GaussianNMF", "ebmf": "EBMF"}


def build(name: str, settings: dict[str, Any]) -> Any:
    estimator = getattr(cf, MODELS[name])()
    known = estimator.get_params(deep=False)
    if unknown := settings.keys() - known.keys():
        raise ValueError(f"{name} has no setting {min(unknown)!r}. It has {', '.join(known)}.")
    return estimator.set_params(**settings)


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave; the rest keep the library's defaults."""
    return {name: value for name, value in settings.items() if value is not None}


def parse_setting(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a number, true, false or a word."""
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE.")
    try:
        parsed = ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
    except (ValueError, SyntaxError):
        parsed = value
    return name.replace("-", "_"), parsed
