from collections.abc import Mapping

from ._codecs import Codec

class Zfp(Codec):
    def __init__(self, library: Mapping[str, int], header: bytes) -> None: ...
