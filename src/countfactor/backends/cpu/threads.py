"""Runs independent tasks on several cores.

Numba's own threading layers abort under concurrent calls or break after a fork; plain threads
over kernels that release the GIL do neither.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

Task = TypeVar("Task")


def run_all(work: Callable[[Task], None], tasks: Sequence[Task], threads: int) -> None:
    """Call `work` on every task. The caller takes part, so Ctrl-C ends this within one task."""
    waiting = deque(tasks)

    def drain() -> None:
        try:
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                work(task)
        finally:
            waiting.clear()

    wanted = min(threads, len(tasks)) - 1
    helpers = [_pool(os.getpid(), threads).submit(copy_context().run, drain) for _ in range(wanted)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    # Keyed by process, because threads do not survive a fork.
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="countfactor")
