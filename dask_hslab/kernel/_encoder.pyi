from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._pipeline import Pipeline

class Gatherer:
    def __init__(
        self, block: NDArray[Any], chunk_shape: tuple[int, ...], swap_size: int, fill: bytes
    ) -> None: ...

def encode_block(gatherer: Gatherer, pipeline: Pipeline) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
