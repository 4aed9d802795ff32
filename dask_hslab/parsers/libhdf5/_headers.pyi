from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

class Header:
    type_key: bytes
    type_size: int
    shape: tuple[int, ...] | None
    limits: tuple[int, ...] | None
    layout: int
    chunks: tuple[int, ...] | None
    filters: list[tuple[int, tuple[int, ...], str]]
    external: bool
    address: int | None
    stored_size: int
    has_fill: bool
    never_filled: bool
    fill: bytes | None
    orders_attributes: bool
    def __init__(self, dataset: int) -> None: ...
    def form(self) -> Hashable: ...

def fill_value(creation: int, memory: int) -> bytes: ...
def attribute_sizes(owner: int, by_creation: bool) -> dict[str, int]: ...
def plain_attribute(owner: int, name: bytes, plain_types: dict[bytes, Any]) -> NDArray[Any] | None: ...
def scale_addresses(dataset: int) -> list[int | None]: ...
