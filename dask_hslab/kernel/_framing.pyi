from ._codecs import Codec

class Lz4Blocks(Codec):
    inner: Codec
    def __init__(self, inner: Codec, block_size: int) -> None: ...

class Bitshuffle(Codec):
    inner: Codec | None
    def __init__(self, inner: Codec | None, element_size: int, block_length: int) -> None: ...
