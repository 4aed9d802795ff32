"""Keeping the tasks of a write within the hint `max_memory`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dask.utils import format_bytes

from ..hints import Settings
from ..read.threads import core_count

_DEFAULT_A_CORE = 512 * 2**20
# A task holds its block, the part that it is moving, the compressed chunks and the kernel's buffers.
_COPIES = 4


def max_memory(settings: Settings) -> int:
    return settings.max_memory or _DEFAULT_A_CORE * core_count()


def block_limit(settings: Settings) -> int:
    """Return the bytes that a block may have if every core is to work on one."""
    return max_memory(settings) // (core_count() * _COPIES)


def check_chunk_fits(subject: str, chunk_bytes: int, settings: Settings) -> None:
    if settings.max_memory is not None and chunk_bytes > settings.max_memory:
        raise ValueError(
            f"{subject}: one chunk takes {format_bytes(chunk_bytes)}, and max_memory allows "
            f"{format_bytes(settings.max_memory)}; allow more, or choose smaller chunks"
        )


class _Reservations:
    """The bytes that the tasks of this process hold.

    Blocks are sized for the cores of the caller. This also holds where a worker has more threads, or
    where one chunk is larger than a core's share.
    """

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[object, int] = {}

    @contextmanager
    def for_block(self, block_bytes: int, settings: Settings) -> Iterator[None]:
        """Wait until there is room to work on a block. One task may always run."""
        wanted, limit = block_bytes * _COPIES, max_memory(settings)
        ticket = object()  # so that Ctrl-C at any moment leaves nothing reserved
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._held or sum(self._held.values()) + wanted <= limit)
                self._held[ticket] = wanted
            yield
        finally:
            with self._changed:
                self._held.pop(ticket, None)
                self._changed.notify_all()


RESERVATIONS = _Reservations()
# The tasks that hold reservations do not survive a fork.
os.register_at_fork(after_in_child=RESERVATIONS.renew)
