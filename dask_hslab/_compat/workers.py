"""How many threads the dask worker has in which we run. Only its internal state tells."""

import sys


def threads_of_this_worker() -> int | None:
    """Return None outside a worker."""
    workers = sys.modules.get("distributed.worker")  # until it is imported, there can be none
    if workers is None:
        return None
    try:
        return int(workers.get_worker().state.nthreads)
    except ValueError:
        return None
