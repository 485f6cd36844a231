"""The only classes that a file can ask for, besides the registered priors.

Files hold a class's name alone, so it may move between modules but must keep its name.
"""

from importlib import import_module
from typing import Any

from countfactor import _ESTIMATORS

ESTIMATORS = _ESTIMATORS
# Dataclasses, which are rebuilt from their fields.
RECORDS = {
    "Comparison": "selection.comparison",
}


def class_named(name: str, homes: dict[str, str]) -> Any:
    if name not in homes:
        raise ValueError(f"it asks for {name!r}, which this version of countfactor does not have.")
    return getattr(import_module(f"countfactor.{homes[name]}"), name)


def is_listed(value: object, homes: dict[str, str]) -> bool:
    name = type(value).__name__
    return name in homes and class_named(name, homes) is type(value)
