"""Clearing away the folder through which the tasks of a write pass their pieces."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress


def remove_folder(folder: str) -> None:
    # Once it has another name, tasks that outlive a failure can add nothing to it.
    renamed = folder + "~"
    with suppress(OSError):
        os.rename(folder, renamed)
    for path in renamed, folder, renamed:
        shutil.rmtree(path, ignore_errors=True)
