"""The result of a join, and the Tree that shows it as one file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..hints import Settings
from ..manifest.derived import Values
from ..manifest.flat import group_at, member_at
from ..manifest.model import Dimension, Group, GroupMember, Variable
from ..manifest.mosaic import Source
from ..storage.file import File
from .forms import Form
from .inputs import InputFile
from .spec import ConcatSpec
from .tiles import FileTiles


class Recipe(NamedTuple):
    """How a variable was put together, which is what an index saves."""

    owner: int  # the first file that has it
    attrs: Mapping[str, Any]  # as they are there
    form: Form
    masked_form: Form
    content: Values | FileTiles
    parts: Mapping[int, Variable] = {}  # by the number of the file; an opened index has none at hand
    added: tuple[str, ...] = ()  # the dimensions that the files' variables lack
    is_coordinate: bool = False

    @property
    def tiles(self) -> FileTiles | None:
        return self.content if isinstance(self.content, FileTiles) else None

    def source(self, form: Form) -> Source:
        return self.content.mosaic(form) if isinstance(self.content, FileTiles) else self.content


@dataclass(frozen=True, eq=False)
class Archive:
    """Variables and dimensions are known by their paths from the root, such as "ocean/sst"."""

    root: Group
    recipes: Mapping[str, Recipe]
    spec: ConcatSpec
    joined: tuple[str, ...]  # the dimensions along which the files lie
    new: tuple[str, ...]  # those of them that no file has
    dimensions: Mapping[str, Dimension]
    order: Sequence[int]  # the numbers of the files as they are joined; an index keeps only the first
    shown: str  # names the files in messages
    files: Sequence[InputFile] = ()  # an opened index has none at hand

    @cached_property
    def masked(self) -> Group:
        """The root, in which values stay missing that only their own file's valid range excludes."""
        return self._masked(self.root, "")

    def _masked(self, group: Group, prefix: str) -> Group:
        members: dict[str, GroupMember] = dict(group.members)
        for name, child in group.groups.items():
            members[name] = self._masked(child, f"{prefix}{name}/")
        for name, variable in group.variables.items():
            recipe = self.recipes[prefix + name]
            form = recipe.masked_form
            if form.change == "mask":
                members[name] = variable._replace(
                    source=recipe.source(form), attrs=form.attributes(recipe.attrs), encoding={}
                )
        return group._replace(members=members)


@dataclass(frozen=True, eq=False)
class ArchiveTree:
    """`file` is the saved index, or else the first file."""

    file: File
    settings: Settings
    archive: Archive

    def describe(self, names: Sequence[str]) -> list[Variable | Group]:
        return [member_at(self.archive.masked, name, self.archive.shown) for name in names]

    def netcdf_group(self, path: str, nested: bool = False, phony_dims: str | None = None) -> Group:
        return group_at(self.archive.root, path, self.archive.shown)
