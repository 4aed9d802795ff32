"""Whether dask is making the result of `compute`. It has no hook for that on arrays derived from ours."""

import traceback

from dask.array.core import _concatenate2, finalize


def dask_is_finalizing() -> bool:
    """Tell whether dask called us for the result itself: to copy its only block, or for the last join.

    dask joins the blocks of each row first, in a recursive call. Those rows are still blocks.
    """
    callers = [frame.f_code for frame, _ in traceback.walk_stack(None)]
    return finalize.__code__ in callers and callers.count(_concatenate2.__code__) <= 1
