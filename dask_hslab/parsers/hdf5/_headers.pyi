from ._image import Image

class Header:
    address: int
    kind: str
    shape: tuple[int, ...] | None
    limits: tuple[int | None, ...]
    datatype: bytes
    filters: bytes | list[tuple[int, int, tuple[int, ...], bytes]] | None
    fill: bytes | None
    never_filled: bool | None
    layout: str
    chunks: tuple[int, ...] | None
    data_address: int | None
    stored_size: int | None
    element_size: int | None
    chunk_index: tuple[str, int, bool, tuple[int, int] | None] | None
    raw_files: list[tuple[bytes, int, int | None]] | None
    mappings: bytes | list[tuple[bytes, bytes, bytes, bytes]]
    def __init__(self, address: int, kind: str) -> None: ...

def read_superblock(image: Image) -> tuple[int, int, bool] | None: ...
def read_header(image: Image, address: int) -> Header: ...
