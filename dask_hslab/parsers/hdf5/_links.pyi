from ._headers import Header
from ._image import Image

def read_links(
    image: Image, group: Header, only: bytes | None = None
) -> dict[str, int | str | tuple[str, str] | None]: ...
def known_groups(image: Image, group: Header) -> set[int]: ...
