"""What a user sees while a search runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from countfactor.models.progress import compilation_notice, is_shown


@contextmanager
def trial_counter(verbose: bool | None) -> Iterator[Callable[[str], None]]:
    """Yield a function to call with the name of each trial as it begins."""
    with compilation_notice(verbose):
        if not is_shown(verbose):
            yield lambda name: None
            return
        from tqdm.auto import tqdm

        with tqdm(desc="Choosing", unit=" fits", leave=bool(verbose)) as bar:

            def watch(name: str) -> None:
                bar.set_postfix_str(name)
                bar.update()

            yield watch
