from collections.abc import Mapping

from ._codecs import Codec

class Szip(Codec):
    def __init__(
        self, library: Mapping[str, int], options: int, block_length: int, bits: int, line_length: int
    ) -> None: ...
