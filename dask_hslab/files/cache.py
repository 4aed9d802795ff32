"""What a process keeps between reads: chunk indexes, descriptions and remote metadata, bounded in bytes.

Every key holds the token of a file's version, so an entry never outlives its truth.
"""

import os
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable
from typing import Any

# Counted for each entry, so that many tiny ones are bounded too.
_OVERHEAD = 1024


class _Cache:
    """Entries that were put with the same limit share it. So a low limit drops no other array's entries."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[Any, int, int]] = {}  # value, size and limit
        self._by_age: defaultdict[int, OrderedDict[Hashable, None]] = defaultdict(OrderedDict)
        self.sizes: Counter[int] = Counter()  # by limit

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            value, _, limit = self._entries[key]
            self._by_age[limit].move_to_end(key)
            return value

    def put(self, key: Hashable, value: Any, size: int, limit: int) -> None:
        """Keep `value` if it fits in `limit`, and drop the least recently used entries to make room."""
        size += _OVERHEAD
        if size > limit:
            return
        with self._lock:
            if key in self._entries:
                self._drop(key)
            self._entries[key], self._by_age[limit][key] = (value, size, limit), None
            self.sizes[limit] += size
            while self.sizes[limit] > limit:
                self._drop(next(iter(self._by_age[limit])))

    def _drop(self, key: Hashable) -> None:
        _, size, limit = self._entries.pop(key)
        del self._by_age[limit][key]
        self.sizes[limit] -= size


CACHE = _Cache()
# Another thread may hold the lock at the moment of a fork.
os.register_at_fork(after_in_child=CACHE.clear)
