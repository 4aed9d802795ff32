from collections.abc import Sequence

def list_chunks(
    chunk_iter: int, dataset: int, chunk_shape: Sequence[int], grid: Sequence[int], most: int
) -> bytes | None: ...
