"""The text in which an HDF-EOS5 file states the lengths of its dimensions, and where its grids lie."""

from __future__ import annotations

import itertools
import posixpath
import re

import numpy as np

from ...hints import Settings
from ...manifest.derived import Values
from ...manifest.model import Dimension, Variable
from ...manifest.types import decode, encode, is_string, is_text, text_of
from .cutting import DimensionCuts, stored_view
from .relations import Relations

_PART = "/HDFEOS INFORMATION/StructMetadata.{}"
_STRUCTURE = re.compile(r'(?=\b(?:Swath|Grid|Za|Point)Name\s*=\s*")')
_FOLDERS = {"SWATHS": "Swath", "GRIDS": "Grid", "ZAS": "Za"}


def restated_lengths(relations: Relations, cuts: DimensionCuts, settings: Settings) -> dict[str, Variable]:
    """Return the parts of the text with the lengths that the cuts leave."""
    paths = list(itertools.takewhile(relations.variables.__contains__, map(_PART.format, itertools.count())))
    parts = [relations.variables[path] for path in paths]
    cut = {
        path: own for path, own in relations.dimensions.items() if own in cuts and path.startswith("/HDFEOS/")
    }
    if not (
        parts
        and cut
        and all(is_string(part.source.dtype) and part.source.shape in ((), (1,)) for part in parts)
    ):
        return {}
    stored = [encode(text_of(stored_view(part, settings).read().item())) for part in parts]
    sections = _STRUCTURE.split(decode(b"".join(stored)))
    for path, dimension in cut.items():
        _, _, folder, structure, *_ = *posixpath.dirname(path).split("/"), "", ""
        heading = re.compile(rf'{_FOLDERS.get(folder)}Name\s*=\s*"{re.escape(structure)}"')
        for number, section in enumerate(sections):
            if heading.match(section):
                sections[number] = _restated(
                    section, dimension, cuts.axis(dimension).length, parts[0].subject
                )

    text, changed = encode("".join(sections)), {}
    for path, part, old in zip(paths, parts, stored, strict=True):
        new, text = text[: len(old)], text[len(old) :]
        if new != old:
            dtype = part.source.dtype
            values = np.full(part.source.shape, decode(new) if is_text(dtype) else new, dtype)
            changed[path] = part._replace(source=Values(values, part.source.leaves))
    return changed


def _restated(section: str, dimension: Dimension, length: int, subject: str) -> str:
    """Write the new length over the old one, so that the text parts where it did."""
    name = re.escape(dimension.name)
    is_mapped = re.search(rf'\b(Geo|Data)Dimension\s*=\s*"{name}"', section)
    is_placed = section.startswith("Grid") and dimension.name in ("XDim", "YDim")
    size = re.search(rf'\bDimensionName\s*=\s*"{name}"\s*Size\s*=\s*(\d+)', section)
    if is_mapped or is_placed or (size and len(str(length)) > len(size[1])):
        raise ValueError(
            f"{subject}: it says where the elements along {dimension.name!r} lie, and would be wrong after a "
            "cut; name the fields to copy, which leaves it out"
        )
    if not size:
        return section
    return section[: size.start(1)] + str(length).ljust(len(size[1])) + section[size.end(1) :]
