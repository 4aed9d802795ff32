"""The folder of a lazy write on a cluster. The scheduler keeps it, since it alone sees every failure."""

from __future__ import annotations

import os
import uuid
from contextlib import suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from .folders import remove_folder


class Sweeper(SchedulerPlugin):
    """Keeps a folder for as long as the task `last_key` is yet to finish."""

    idempotent = False  # every worker that misses the folder registers one, and waits until it is there

    def __init__(self, folder: str, last_key: str) -> None:
        self.name = f"hslab-sweeper-{uuid.uuid4().hex}"
        self._folder = folder
        self._last_key = last_key

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        if self._pending():
            with suppress(OSError):  # without the folder, pieces travel through the cluster
                os.mkdir(self._folder, 0o700)
        else:
            scheduler.loop.add_callback(self._leave)

    def _pending(self) -> bool:
        task = self._scheduler.tasks.get(self._last_key)
        return bool(task and task.state not in ("memory", "erred") and (task.who_wants or task.waiters))

    def transition(self, key: Any, *args: Any, **options: Any) -> None:
        if key == self._last_key and not self._pending():
            remove_folder(self._folder)
            self._scheduler.loop.add_callback(self._leave)  # it is going through its plugins now

    def _leave(self) -> None:
        if self._scheduler.plugins.get(self.name) is self:
            self._scheduler.remove_plugin(self.name)

    async def close(self) -> None:
        remove_folder(self._folder)
