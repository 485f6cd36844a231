"""Priors by name."""

from collections.abc import Mapping
from typing import Any, TypeVar

from countfactor.priors.prior import Prior

Family = TypeVar("Family", bound=Prior)

_FAMILIES: dict[str, type[Prior]] = {}


def register(family: type[Family]) -> type[Family]:
    """Class decorator: let `prior=` take the family's `name`, and saved models restore it."""
    known = _FAMILIES.get(family.name, family)
    # Running a definition again, as in a notebook, replaces it.
    if (known.__module__, known.__qualname__) != (family.__module__, family.__qualname__):
        raise ValueError(f"The prior name {family.name!r} already belongs to {known.__name__}.")
    _FAMILIES[family.name] = family
    return family


def resolve(prior: object, kind: type[Any]) -> Any:
    """The prior that a name or an object stands for, which must be a `kind`."""
    if isinstance(prior, kind):
        return prior
    allowed = {name: family for name, family in _FAMILIES.items() if issubclass(family, kind)}
    if isinstance(prior, str) and prior in allowed:
        return allowed[prior]()
    raise ValueError(
        f"Unknown prior {prior!r}. Use one of {', '.join(map(repr, sorted(allowed)))}, "
        f"or an instance of cf.priors.{kind.__name__}."
    )


def resolve_pair(prior: object, kind: type[Any]) -> tuple[Any, Any]:
    """The priors of rows and of columns, from one for both or a pair."""
    rows, columns = prior if isinstance(prior, tuple | list) and len(prior) == 2 else (prior, prior)
    return resolve(rows, kind), resolve(columns, kind)


def from_state(state: Mapping[str, Any]) -> Prior:
    """The inverse of `Prior.to_state`."""
    parameters = dict(state)
    name, fixed = parameters.pop("family"), parameters.pop("fixed")
    if name not in _FAMILIES:
        raise ValueError(
            f"Unknown prior {name!r}. Define its class and apply cf.priors.register to it first."
        )
    return _FAMILIES[name](fixed=tuple(fixed.split()), **parameters)
