"""Sequences of variable length, and records that hold any or strings of variable length."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.records import assign
from ..manifest.types import is_text
from ..parsers.hdf5._image import Damage
from ..parsers.hdf5.datatypes import parse_datatype
from ..parsers.hdf5.reader import open_image
from ..parsers.hdf5.values import as_text, elements_of
from ..selection.destination import Destination
from ..storage.rounds import in_rounds
from .opaque import read_opaque
from .strings import descriptors_of


def lies_in_heap(stored: StoredDataset) -> bool:
    """Tell whether elements refer to the global heap, and our own parser can follow them."""
    if not (stored.address_size and stored.stored_dtype.hasobject):
        return False
    return not parse_datatype(stored.datatype, stored.address_size).has_references


def read_sequences(stored: StoredDataset, destination: Destination, settings: Settings) -> list[Destination]:
    """Fill a non-empty destination. Return the parts of it that only HDF5 can decide."""
    out = destination.out
    opaque = descriptors_of(stored)
    descriptors = np.empty(out.shape, opaque.stored_dtype)
    undecided = read_opaque(opaque, descriptors, destination, settings)
    datatype = parse_datatype(stored.datatype, stored.address_size)

    def question() -> NDArray[Any]:
        image, _ = open_image(stored.file, stored.name, settings)
        return elements_of(datatype, descriptors.tobytes(), image)

    try:
        elements = in_rounds(question)
    except Damage as damage:
        raise CorruptChunkError(f"{stored.where}: {damage}") from None
    if is_text(elements.dtype):
        elements = as_text(elements.tolist(), elements.dtype)
    assign(out, elements.reshape(out.shape))
    return undecided
