"""What it takes to find a dataset's variable-length strings in the global heap of its file."""

from typing import NamedTuple


class Heap(NamedTuple):
    """The dataset stores a descriptor for each string: its length, its collection's address, its index."""

    base: int  # addresses count from here: the end of the user block
    address_size: int
    length_size: int
    fill: bytes  # the string that unwritten elements hold

    @property
    def descriptor_size(self) -> int:
        return 4 + self.address_size + 4
