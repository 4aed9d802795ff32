"""What a process keeps between reads, bounded in bytes: chunk indexes, plans and remote metadata.

Every key holds the token of a file's version, so an entry never outlives its truth.
"""

import os
import threading
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple

from cachetools import LRUCache

# Counted for each entry, so that many tiny ones are bounded too.
_OVERHEAD = 1024


class _CacheEntry(NamedTuple):
    value: Any
    size: int
    limit: int


class _Account(LRUCache[Hashable, _CacheEntry]):
    """The entries that share a limit, by age. What it drops also leaves `entries`."""

    def __init__(self, limit: int, entries: dict[Hashable, _CacheEntry]) -> None:
        super().__init__(limit, getsizeof=lambda entry: entry.size)
        self._entries = entries

    def popitem(self) -> tuple[Hashable, _CacheEntry]:
        key, oldest = super().popitem()
        if self._entries.get(key) is oldest:
            del self._entries[key]
        return key, oldest


class _Cache:
    """Entries that were put with the same limit share it. So a low limit drops no other array's entries.

    No call waits for another thread, since the caller may hold HDF5's lock. A thread that finds another
    busy with the accounts leaves its own part to that one.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._accounting = threading.Lock()
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._uses: deque[tuple[Hashable, _CacheEntry]] = deque()
        self.accounts: dict[int, _Account] = {}  # by limit

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._use(key, entry)
        return entry.value

    def put(self, key: Hashable, value: Any, size: int, limit: int) -> None:
        """Keep `value` if it fits in `limit`, and drop the least recently used entries to make room."""
        if size + _OVERHEAD <= limit:
            entry = self._entries[key] = _CacheEntry(value, size + _OVERHEAD, limit)
            self._use(key, entry)

    def _use(self, key: Hashable, entry: _CacheEntry) -> None:
        self._uses.append((key, entry))
        while self._uses and self._accounting.acquire(blocking=False):
            try:
                while self._uses:
                    self._account(*self._uses.popleft())
            finally:
                self._accounting.release()

    def _account(self, key: Hashable, entry: _CacheEntry) -> None:
        if self._entries.get(key) is not entry:
            return
        if entry.limit not in self.accounts:
            self.accounts[entry.limit] = _Account(entry.limit, self._entries)
        self.accounts[entry.limit][key] = entry


CACHE = _Cache()
# Another thread may be busy with the accounts at the moment of a fork.
os.register_at_fork(after_in_child=CACHE.clear)
