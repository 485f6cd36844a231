"""What a user sees while a fit runs."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from countfactor.backends.cpu.compilation import announcing_compilation
from countfactor.solvers.driver import Ascent


def is_shown(verbose: bool | None) -> bool:
    """By default, progress is shown on a terminal or in a notebook."""
    if verbose is not None:
        return bool(verbose)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def compilation_notice(verbose: bool | None) -> AbstractContextManager[None]:
    return announcing_compilation(_announce if verbose is None or verbose else lambda: None)


@contextmanager
def progress_bar(name: str, verbose: bool | None) -> Iterator[Callable[[Ascent], None]]:
    """Yield a function to call after every iteration."""
    with compilation_notice(verbose):
        if not is_shown(verbose):
            yield lambda ascent: None
            return
        from tqdm.auto import tqdm

        with tqdm(desc=name, unit=" iterations", leave=bool(verbose)) as bar:

            def watch(ascent: Ascent) -> None:
                bar.set_postfix_str(f"objective {ascent.objectives[-1]:,.1f}", refresh=False)
                bar.update()

            yield watch


@cache
def _announce() -> None:
    logging.getLogger("countfactor").warning(
        "countfactor is compiling kernels for this processor. This takes a few seconds, once."
    )
