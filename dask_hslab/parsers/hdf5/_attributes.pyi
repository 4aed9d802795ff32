from ._headers import Header
from ._image import Image

def read_attributes(
    image: Image, owner: Header
) -> list[tuple[bytes, bytes, tuple[int, ...] | None, bytes]]: ...
