"""A forked child inherits dask's thread pools without their threads, and would wait for them for ever."""

import os
import sys


def renew_dask_pools_after_a_fork() -> None:
    """Have dask make new pools in each child, as it does when it has none."""
    os.register_at_fork(after_in_child=_forget_pools)


def _forget_pools() -> None:
    threaded = sys.modules.get("dask.threaded")
    if threaded is not None:
        vars(threaded)["default_pool"] = None
        threaded.pools.clear()
