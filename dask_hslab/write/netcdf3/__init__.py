"""Writing netCDF-3, which is a header and plain arrays. See "File Format Specifications" of netCDF."""

from .layout import SIGNATURES, NetCDF3Layout, lay_out
from .writer import NetCDF3Writer

__all__ = ["SIGNATURES", "NetCDF3Layout", "NetCDF3Writer", "lay_out"]
