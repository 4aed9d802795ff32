"""Memory for blocks, used again once no array refers to it.

The operating system clears each new page before a program may write to it, which for a large block
costs as much as a fast codec does.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# So at most 256 MiB lie idle. The allocator itself keeps smaller blocks.
_MOST_IDLE = 4
_SMALLEST, _LARGEST = 2**20, 64 * 2**20

# Its methods need no lock, which matters because a loan can end in any thread at any moment.
_idle: deque[NDArray[np.uint8]] = deque(maxlen=_MOST_IDLE)


class _Loan:
    """The base of an array and of all its views, so it ends only when they are all gone."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self._memory, self._give_back = memory, _idle.append
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        self._give_back(self._memory)


def empty_block(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`. The gaps in records are not written by a read, so those get memory of their own."""
    size = math.prod(shape) * dtype.itemsize
    if not _SMALLEST <= size <= _LARGEST or dtype.hasobject or dtype.names:
        return np.empty(shape, dtype)
    return np.asarray(_Loan(_memory_for(size)))[:size].view(dtype).reshape(shape)


def _memory_for(size: int) -> NDArray[np.uint8]:
    while True:
        try:
            memory = _idle.pop()
        except IndexError:
            return np.empty(size, np.uint8)
        # dask counts a block by its own size, so it may hide only a little more.
        if size <= len(memory) <= size + size // 4:
            return memory
