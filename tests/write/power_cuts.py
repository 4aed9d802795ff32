"""What a power cut can leave of a file. A disk keeps all that was synced, and any sectors of the rest."""

import os
from unittest.mock import patch

SECTOR = 512


def stages(path, write):
    """Run a write, and return the bytes of the file before it, at each sync of the file, and after it."""
    seen, sync = [path.read_bytes()], os.fsync

    def noting(descriptor):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            seen.append(path.read_bytes())
        sync(descriptor)

    with patch("os.fsync", noting):
        write(path)
    return [*seen, path.read_bytes()]


def mixed(before, after, is_after):
    """Return a file between two stages. `is_after()` decides for its size, and then for each sector."""
    size = len(after if is_after() else before)
    before, after = before.ljust(size, b"\0"), after + before[len(after) :]
    sectors = ((after if is_after() else before)[at : at + SECTOR] for at in range(0, size, SECTOR))
    return b"".join(sectors)[:size]


def half_written(path, write):
    """Run a write that adds to a file, and return the file with half of its old bytes overwritten."""
    old, _, marked, overwritten, *_ = stages(path, write)
    changed = [at for at in range(len(old)) if marked[at] != overwritten[at]]
    middle = changed[len(changed) // 2]
    return overwritten[:middle] + marked[middle:]
