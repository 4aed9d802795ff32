"""Saving: lay a file out, encode its chunks on every core, and commit it whole or not at all.

The ways in are `hdf.to_hdf`, `netcdf.saving.to_netcdf` and `copying.copying.copy`. Each describes what the
file gains as a `Group` of the model. `planning.plan_file` turns that into the steps that prepare the file and
the values that fill it, and `saving.save` runs the plan: tasks encode `pieces`, which reach the one `writer`
directly or by way of `spill`. `outputs` opens the file so that a failure changes nothing.
"""
