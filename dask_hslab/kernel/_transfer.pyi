from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMBERS: tuple[np.dtype[Any], ...]
FLOATS: tuple[np.dtype[Any], ...]

class Unpacker:
    @property
    def stored(self) -> np.dtype[Any]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __init__(
        self,
        stored: np.dtype[Any],
        tests: NDArray[Any],
        has_placeholders: bool,
        nan_is_missing: bool,
        scaling: NDArray[Any] | None,
        dtype: np.dtype[Any],
    ) -> None: ...
    def __call__(self, values: NDArray[Any]) -> NDArray[Any]: ...

class Transfer:
    def __init__(
        self,
        stored_size: int,
        size: int,
        fields: Sequence[tuple[int, int, int, int, int]],
        unpacker: Unpacker | None = None,
    ) -> None: ...
