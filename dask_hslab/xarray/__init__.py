"""The xarray front end. It needs the extra `xarray`, and importing it gives xarray's objects `.hslab`."""

from . import accessor as accessor

# Of the files that the engine offers to open.
SUFFIXES = (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", ".nxs", ".hslab")
DECODING_OPTIONS = (
    "mask_and_scale",
    "decode_times",
    "concat_characters",
    "decode_coords",
    "use_cftime",
    "decode_timedelta",
)
