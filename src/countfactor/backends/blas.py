"""Keeping BLAS on one thread while a fit runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_restore = ExitStack()
_users = 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """Its idle threads spin on the cores that ours need, and their number changes its rounding.

    The setting belongs to the process, so the last of several concurrent fits restores it.
    """
    global _users
    with _lock:
        if not _users:
            _restore.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


_controller = cache(ThreadpoolController)
