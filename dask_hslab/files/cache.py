"""The one cache of a process: chunk indexes, descriptions and remote metadata, bounded in bytes.

Every key holds the token of a file's version, so an entry never outlives its truth.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

# Counted for each entry, so that many tiny ones are bounded too.
_OVERHEAD = 1024


class _Cache:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.size = 0

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, size: int, limit: int) -> None:
        """Keep `value`, and drop the least recently used entries until all fit in `limit`."""
        with self._lock:
            self.size += size + _OVERHEAD - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size + _OVERHEAD
            while self.size > limit:
                self.size -= self._entries.popitem(last=False)[1][1]


CACHE = _Cache()
# Another thread may hold the lock at the moment of a fork.
os.register_at_fork(after_in_child=CACHE.clear)
