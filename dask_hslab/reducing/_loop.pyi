from typing import Any

import numpy as np
from numpy.typing import NDArray

class Loop:
    def __init__(self, name: str, dtype: np.dtype[Any], blank: NDArray[Any], skip: bool) -> None: ...
    def add(
        self,
        cells: NDArray[Any],
        values: NDArray[Any],
        targets: NDArray[np.int64],
        to_one_cell: bool,
        weights: NDArray[np.float64] | None = None,
        weight_rows: NDArray[np.int64] | None = None,
    ) -> None: ...
    def merge(self, cells: NDArray[Any], others: NDArray[Any], targets: NDArray[np.int64]) -> None: ...
