from typing import Any

import numpy as np
from numpy.typing import NDArray

class HeapFault(Exception): ...

class Strings:
    addresses: NDArray[np.int64]
    sizes: NDArray[np.int64]
    def __init__(
        self,
        descriptors: NDArray[np.uint8],
        address_size: int,
        length_size: int,
        unwritten: bytes,
        fill: bytes,
    ) -> None: ...
    def gather(
        self, rows: NDArray[np.int64], origin: int | bytes | NDArray[np.uint8], largest: int
    ) -> None: ...
    def decode(self, out: NDArray[Any]) -> None: ...

def decode_in_place(values: NDArray[Any]) -> None: ...
