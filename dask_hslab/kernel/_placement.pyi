from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ..selection.chunks import AxisTable
from ._transfer import Transfer

class Placement:
    def __init__(
        self,
        out: NDArray[Any],
        chunk_shape: Sequence[int],
        tables: Sequence[AxisTable],
        transfer: Transfer,
        point_axes: tuple[int, ...] = (),
    ) -> None: ...
