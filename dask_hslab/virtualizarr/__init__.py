"""A parser for VirtualiZarr, which writes chunk references as kerchunk or Icechunk.

It needs the extra `virtualizarr`. `objects` lets our parsers read through the registry's stores. `arrays`,
`fills` and `attributes` say in Zarr's terms what the model says of a variable.
"""

from .parser import Parser

__all__ = ["Parser"]
