"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class Folder(click.Path):
    """A shell leaves the ~ in --output=~/out as it is."""

    def __init__(self) -> None:
        super().__init__(file_okay=False, path_type=Path)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(Path(value).expanduser(), param, ctx)


def output(help: str, **settings: Any) -> Decorator:
    return together(
        click.option("-o", "--output", type=Folder(), metavar="DIR", help=help, **settings),
        click.option("--force", is_flag=True, help="Replace results that are already there."),
    )


class Rank(click.ParamType):
    name = "N|auto"

    def convert(self, value: Any, param: Any, ctx: Any) -> int | str:
        if value == "auto":
            return value
        if not str(value).isdecimal() or int(value) < 1:
            self.fail(f"{value!r} is neither auto nor a whole number of at least 1.", param, ctx)
        return int(value)

    def get_metavar(self, param: Any, ctx: Any) -> str:
        return self.name


class Several(click.ParamType):
    """Values separated by commas."""

    name = "list"

    def __init__(self, each: click.ParamType) -> None:
        self.each = each

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        items = dict.fromkeys(item.strip() for item in value.split(","))
        return [self.each.convert(item, param, ctx) for item in items]


max_iter = click.option(
    "--max-iter", type=click.IntRange(min=1), metavar="N", help="The most iterations of a fit."
)
seed = click.option(
    "--seed",
    "random_state",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="One seed gives one answer.  [default: 0]",
)
threads = click.option(
    "--threads", "n_jobs", type=click.IntRange(min=1), metavar="N", help="[default: every core]"
)
device = click.option("--device", type=click.Choice(["cpu", "cuda"]), help="[default: cpu]")
batch = click.option(
    "--batch", metavar="COLUMN", help="Labels of samples; each batch gets its own baseline."
)
