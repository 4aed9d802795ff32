"""What an xarray Variable holds."""

from typing import Any


def unloaded_data(variable: Any) -> Any:
    """Return a variable's array in all its wrappers. The public `data` would load a lazy one."""
    return variable._data
