from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ._codecs import Codec

class Checksum: ...

class Shuffled:
    def __init__(self, element_size: int) -> None: ...

class Pipeline:
    def __init__(
        self, filters: Iterable[Checksum | Shuffled | Codec], chunk_bytes: int, itemsize: int
    ) -> None: ...

def shuffle(data: NDArray[np.uint8], out: NDArray[np.uint8], element_size: int, undo: bool) -> None: ...
