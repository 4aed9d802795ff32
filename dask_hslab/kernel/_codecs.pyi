from collections.abc import Callable, Mapping

class Codec: ...

class Zstd(Codec):
    def __init__(self, library: Mapping[str, int], level: int) -> None: ...

class Lz4(Codec):
    def __init__(self, library: Mapping[str, int]) -> None: ...

class Lzf(Codec):
    def __init__(self, library: Mapping[str, int]) -> None: ...

class Blosc(Codec):
    def __init__(
        self, library: Mapping[str, int], compressor: str, element_size: int, level: int, shuffle: int
    ) -> None: ...

class InPython(Codec):
    def __init__(
        self,
        decode: Callable[[memoryview, memoryview], int | None],
        encode: Callable[[memoryview], bytes | bytearray | None],
    ) -> None: ...
