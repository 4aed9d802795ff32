"""The one table of attributes: what each is, and whether two of its values mean the same.

Reading, joining, saving, appending and copying all ask here. Values may be as h5py or as netCDF shows them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from ..manifest.types import decode, is_null, is_string, native, text_of
from .units import same_units


class Kind(Enum):
    STORAGE = auto()  # says how values are stored, and leaves when they are decoded
    STORED_UNITS = auto()  # may be in the units of the stored elements, and is then unpacked with them
    PAST_LOSS = auto()  # records a rounding, which must not be applied to new values
    MEANING = auto()  # must mean the same for values that are put together
    LINK = auto()  # names other variables
    DIMENSION_LINK = auto()  # names dimensions
    DESCRIPTION = auto()


PLACEHOLDERS = ("_FillValue", "missing_value", "missing-value-placeholder")  # the last is Bioconductor's
SCALING = ("scale_factor", "add_offset")
PACKING = ("_Unsigned", *SCALING)
VALID_RANGE = ("valid_range", "valid_min", "valid_max")
CELL_BOUNDS = ("bounds", "climatology")  # the variable that they name has its parent's units and calendar

# Appendix F of the CF conventions, without the names, which describe.
_GRID_MAPPING = """
    azimuth_of_central_line crs_wkt earth_radius false_easting false_northing fixed_angle_axis
    grid_mapping_name grid_north_pole_latitude grid_north_pole_longitude inverse_flattening
    latitude_of_projection_origin longitude_of_central_meridian longitude_of_prime_meridian
    longitude_of_projection_origin north_pole_grid_longitude perspective_point_height
    scale_factor_at_central_meridian scale_factor_at_projection_origin semi_major_axis semi_minor_axis
    standard_parallel straight_vertical_longitude_from_pole sweep_angle_axis towgs84
"""
# Where a projection is stated without a grid mapping: by GDAL, PROJ and ArcGIS, and by the model WRF.
_OTHER_PROJECTION = """
    spatial_ref esri_pe_string crs epsg epsg_code EPSG EPSG_code proj4 proj4_params proj4_string proj4string
    proj4text pyproj_srs MAP_PROJ TRUELAT1 TRUELAT2 STAND_LON POLE_LAT POLE_LON
"""
PROJECTION = (*_GRID_MAPPING.split(), *_OTHER_PROJECTION.split())
# Appendix K: what a mesh is made of.
_MESH_PAIRS = """
    boundary_node edge_face edge_node face_edge face_face face_node volume_edge volume_face volume_node
    volume_volume
"""
MESH_CONNECTIVITIES = tuple(f"{pair}_connectivity" for pair in _MESH_PAIRS.split())
_TABLE = {
    Kind.STORAGE: (*PLACEHOLDERS, *PACKING, "_Encoding"),
    Kind.STORED_UNITS: (*VALID_RANGE, "actual_range"),
    Kind.PAST_LOSS: ("least_significant_digit", "quantization", "quantization_nsb", "quantization_nsd"),
    Kind.MEANING: (
        *("units", "calendar", "month_lengths", "leap_year", "leap_month", "positive"),
        *("flag_values", "flag_masks", "flag_meanings", "class_names", *PROJECTION),
    ),
    Kind.LINK: (
        *(*CELL_BOUNDS, "coordinates", "grid_mapping", "ancillary_variables", "cell_measures"),
        *("formula_terms", "geometry", "node_coordinates", "node_count", "part_node_count", "interior_ring"),
        *(
            "nodes",
            "mesh",
            "location_index_set",
            "edge_coordinates",
            "face_coordinates",
            "volume_coordinates",
        ),
        *("volume_shape_type", *MESH_CONNECTIVITIES, "coordinate_interpolation", "tie_point_mapping"),
        *("interpolation_parameters", "bounds_tie_points", "aggregated_data"),
        "edges",  # Ferret's, of cells
    ),
    Kind.DIMENSION_LINK: (
        *("sample_dimension", "instance_dimension", "compress", "dimensions", "aggregated_dimensions"),
        *("edge_dimension", "face_dimension", "volume_dimension"),
    ),
}
KINDS = {name: kind for kind, names in _TABLE.items() for name in names}
LINKS = (*_TABLE[Kind.LINK], "quantization")  # the last names the variable that describes a rounding
DIMENSION_LINKS = _TABLE[Kind.DIMENSION_LINK]
_DEFAULTS = {"scale_factor": 1, "add_offset": 0}
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}


def kind_of(name: str) -> Kind:
    if name.startswith("_Quantize"):
        return Kind.PAST_LOSS
    return KINDS.get(name, Kind.DESCRIPTION)


def items_of(value: Any) -> list[Any]:
    """Return the items of an attribute, which has none if it is None."""
    if value is None:
        return []
    if is_null(value):  # as netCDF stores an empty text
        return [b""] if value.dtype.kind == "S" else []
    if isinstance(value, np.ndarray):
        return list(value.flat)
    # Not through one array, in which a large integer beside a float would be rounded.
    if isinstance(value, list | tuple | set | frozenset | range):
        return list(value)
    return [value]


def text_in(attributes: Mapping[str, Any], name: str) -> str:
    """Return an attribute as text, which is empty if there is none."""
    if name not in attributes:
        return ""
    return " ".join([str(text_of(item)) for item in items_of(attributes[name])])


def calendar_of(attributes: Mapping[str, Any]) -> str:
    """Return the calendar by the first of its names. "proleptic_gregorian" is not "standard" before 1582."""
    name = text_in(attributes, "calendar").strip().lower() or "standard"
    return _CALENDARS.get(name, name)


def same_meaning(name: str, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Tell whether the attribute `name` says the same in two sets of attributes, either of which may lack it.

    >>> same_meaning("units", {"units": "m s-1"}, {"units": b"m/s"})
    True
    """
    if name == "units":
        return same_units(text_in(ours, name), text_in(theirs, name))
    if name == "calendar":
        return calendar_of(ours) == calendar_of(theirs)
    if name in PROJECTION:
        return same_parameter(name, ours, theirs)
    return _same_items(name, ours, theirs, operator.eq)


def same_parameter(name: str, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """A parameter of a projection is the same in single and in double precision. A fill value is not."""
    return _same_items(name, ours, theirs, _same_as_single)


def _same_items(
    name: str, ours: Mapping[str, Any], theirs: Mapping[str, Any], same: Callable[[Any, Any], bool]
) -> bool:
    first = _comparable(name, ours.get(name, _DEFAULTS.get(name)))
    second = _comparable(name, theirs.get(name, _DEFAULTS.get(name)))
    if len(first) != len(second):
        return False
    return all(same(a, b) or (a != a and b != b) for a, b in zip(first, second, strict=True))


def _comparable(name: str, value: Any) -> list[Any]:
    """Return the items of an attribute in Python's types, and text as words that are spelt in one way."""
    items = []
    for item in items_of(value):
        if isinstance(item, np.generic):
            item = item.tolist()
        items.append(text_of(item))
    if name in (*PLACEHOLDERS, "class_names") or not all(isinstance(item, str) for item in items):
        return items
    text = " ".join(items)
    if name == "_Encoding":
        text = text.replace("-", "").replace("_", "")
    if name in ("positive", "_Unsigned", "_Encoding"):
        text = text.lower()
    return text.split()


def _same_as_single(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float) and abs(a - b) <= 2**-24 * abs(a):
        return True
    return bool(a == b)


def differing(ours: Mapping[str, Any], theirs: Mapping[str, Any], *kinds: Kind) -> list[str]:
    """Return the attributes of these kinds that do not say the same in both."""
    return [
        name for name in {**ours, **theirs} if kind_of(name) in kinds and not same_meaning(name, ours, theirs)
    ]


def linked_variables(attributes: Mapping[str, Any], *links: str) -> list[str]:
    """Return the variables that these attributes name; by default, that any link does.

    >>> linked_variables({"bounds": "edges", "cell_measures": "area: cells", "grid_mapping": "crs: x y"})
    ['edges', 'crs', 'x', 'y', 'cells']
    """
    names = []
    for link in links or LINKS:
        if link not in attributes:
            continue
        for word in text_in(attributes, link).replace(" :", ":").replace(":", ": ").split():
            if not word.endswith(":"):
                names.append(word)
            elif link in ("grid_mapping", "coordinate_interpolation"):  # elsewhere a colon follows a role
                names.append(word.removesuffix(":"))
    return list(dict.fromkeys(names))


def as_h5py_shows(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's attributes with scalars in place of arrays without axes."""
    return {name: value[()] if isinstance(value, np.ndarray) else value for name, value in attributes.items()}


def as_netcdf_shows(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's attributes with text as `str`, and one item of anything as itself."""
    shown = {}
    for name, value in attributes.items():
        value = _simplified(value)
        # On char data a placeholder is an element, so it stays bytes.
        if isinstance(value, bytes) and name not in ("_FillValue", "missing_value"):
            value = decode(value)
        shown[name] = value
    return shown


def as_arrays(shown: Mapping[str, Any]) -> dict[str, Any]:
    """Return attributes that `as_netcdf_shows` turns into these."""
    text = np.dtype(object, metadata={"vlen": str})
    return {
        name: np.array(value, text if isinstance(value, str | list) else None)
        for name, value in shown.items()
    }


def _simplified(value: Any) -> Any:
    """Return several strings as a list, and one item of anything as itself."""
    if is_null(value):
        return b"" if value.dtype == "S1" else np.array([], value.dtype)
    if not isinstance(value, np.ndarray):  # it is as xarray has it
        return value
    dtype = value.dtype
    if dtype.kind == "S" and dtype.itemsize > 1:
        value = [decode(item) for item in value.flat]
    elif not value.ndim:
        value = value[()]
    elif is_string(dtype):
        value = value.tolist()
    if isinstance(value, np.ndarray):
        # A copy, since the model's are shared; and netCDF4 would write any bytes as if in native order.
        value = value.astype(native(value.dtype))
    if isinstance(value, np.ndarray | list) and len(value) == 1:
        return value[0]
    return value
