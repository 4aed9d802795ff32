"""The xarray front end. It needs the extra `xarray`, and importing it gives xarray's objects `.hslab`.

There are three ways in. `backend` is the engine "hslab", `archives` has `open_mfdataset`, and `accessor` has
the statistics. The first two turn a group of the model into a Dataset with `datasets.group_dataset`, whose
lazy variables are the views of `arrays`. `blocks` makes dask arrays of those.
"""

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
