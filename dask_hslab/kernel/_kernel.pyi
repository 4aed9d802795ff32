import numpy as np
from numpy.typing import NDArray

from ._pipeline import Pipeline
from ._placement import Placement

class ChunkFault(Exception): ...

def read_chunks(
    placement: Placement,
    pipeline: Pipeline,
    rows: NDArray[np.int64],
    origin: int | bytes | NDArray[np.uint8],
    fill: bytes | None,
    largest_chunk: int,
) -> list[tuple[int, int]]: ...
