from collections.abc import Mapping

from ._codecs import Codec

class Deflate(Codec):
    follows_shuffle: bool
    def __init__(self, library: Mapping[str, int], level: int) -> None: ...
