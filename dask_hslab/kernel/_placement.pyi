from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ..indexing.chunks import AxisTable

class Placement:
    def __init__(
        self, out: NDArray[Any], chunk_shape: Sequence[int], tables: Sequence[AxisTable], swap_size: int
    ) -> None: ...
