"""Finding paths in a file that has only its root group, as netCDF-3 and a saved index have."""

from ..errors import MissingGroupError, RefusedError, near_matches
from .model import Group, Variable


def member_at(root: Group, path: str, shown: str) -> Variable | Group:
    """Return the variable at `path`, or the root. `shown` names the file in messages."""
    name = _name_in_root(path)
    if not name:
        return root
    member = root.members.get(name)
    if not isinstance(member, Variable):
        raise KeyError(_absence(root, path, shown))
    return member


def group_at(root: Group, path: str, shown: str) -> Group:
    """Return the root, which `path` must lead to."""
    name = _name_in_root(path)
    if name in root.members:
        raise RefusedError(f"{path!r} in {shown}: this is not a group")
    if name:
        raise MissingGroupError(_absence(root, path, shown))
    return root


def _name_in_root(path: str) -> str:
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def _absence(root: Group, path: str, shown: str) -> str:
    name = _name_in_root(path)
    return f"{path!r} in {shown}: there is no {'/' + name!r}{near_matches(name, root.members)}"
