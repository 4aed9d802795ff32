"""Changing the attributes of a copy. Those of the source are shared, so they are never changed in place."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import items_of, text_in
from ...manifest.model import Group, Variable
from ...manifest.types import encode, is_null, is_string, is_text, text_of

_Owner = TypeVar("_Owner", bound=Group | Variable)
_STRINGS = np.dtype(object, metadata={"vlen": str})
COMMAND = "dask-hslab copy"


def revised(owner: _Owner, /, **changes: Any) -> _Owner:
    """Return a group or a variable with some attributes changed, in their places. None removes one."""
    attrs = {name: value for name, value in {**owner.attrs, **changes}.items() if value is not None}
    return cast(_Owner, owner._replace(attrs=attrs))


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes by which `revised` has made one set of attributes from another."""
    return {name: new.get(name) for name in {**old, **new} if new.get(name) is not old.get(name)}


def characters(text: str) -> NDArray[np.bytes_]:
    """Return text as the attribute that every netCDF tool reads."""
    return np.array(encode(text))


def text_like(old: Any, text: str) -> NDArray[Any]:
    """Return text as an attribute of the same kind as another: a string, or characters."""
    if is_text(old.dtype) and old.size == 1:
        return np.full(old.shape, text, old.dtype)
    return characters(text)


def with_history(root: Group, subject: str, options: Mapping[str, Any]) -> Group:
    """Add the command that makes this copy to the attribute `history`."""
    line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}: {COMMAND} {subject}"
    for name, value in options.items():
        if value is None:
            continue
        between = ".." if name == "sel" else ":"
        if text := _as_argument(value, between):
            line += f" --{name.replace('_', '-')} {text}"
    old = root.attrs.get("history")
    if old is None or is_null(old):
        return revised(root, history=characters(line))
    if not is_string(old.dtype):
        return root
    if old.size != 1:
        lines = [text_of(item) for item in items_of(old)]
        return revised(root, history=np.array([*lines, line], _STRINGS))
    if before := text_in(root.attrs, "history").rstrip("\n"):
        line = f"{before}\n{line}"
    return revised(root, history=text_like(old, line))


def _as_argument(value: Any, between: str) -> str:
    """Write a value as the command takes it. `between` parts the ends of a slice."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_as_argument(item, between)}" for name, item in value.items())
    if isinstance(value, slice):
        parts = [value.start, value.stop]
        if value.step:
            parts.append(value.step)
        return between.join("" if part is None else str(part) for part in parts)
    return ",".join(map(str, value)) if np.ndim(value) else str(value)
