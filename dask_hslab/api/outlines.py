"""A group as a folded tree, in text and in HTML. The work is bounded, however large the file is."""

from __future__ import annotations

import html
import itertools
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from ..errors import message_of, printable
from ..manifest.model import BARE_DIMENSION, Group, GroupMember, Unreadable, Variable

_WIDEST = 120


@dataclass
class _Branch:
    """One line of the tree, and those below it."""

    text: str
    below: list[_Branch] = field(default_factory=list)


def as_text(title: str, group: Group) -> str:
    trunk = _outline(title, group, most_in_group=12, most=40)
    return "\n".join([trunk.text, *_text_lines(trunk, "")])


def as_html(title: str, group: Group) -> str:
    trunk = _outline(title, group, most_in_group=50, most=200)
    return f'<div style="font-family: monospace">{_html(trunk, is_open=True)}</div>'


def is_bare_dimension(variable: Variable) -> bool:
    """Tell whether a dataset only stands for a netCDF dimension, and has no values."""
    return "NAME" in variable.attrs and BARE_DIMENSION in str(variable.attrs["NAME"])


def is_virtual(variable: Variable) -> bool:
    return getattr(variable.source, "virtual", None) is not None


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _outline(title: str, group: Group, most_in_group: int, most: int) -> _Branch:
    """Unfold one level after another, until `most` members have been looked at."""
    trunk = _Branch(printable(title))
    pending = deque([(trunk, group)])
    unfolded: set[Hashable] = set()
    while pending:
        branch, group = pending.popleft()
        if not most or group.identity in unfolded:
            branch.text += " ..."
            continue
        if group.identity is not None:
            unfolded.add(group.identity)
        try:
            names = list(itertools.islice(group.members, min(most, most_in_group)))
            most -= len(names)
            for name in names:
                member = group.members[name]
                branch.below.append(_Branch(_line(name, member)))
                if isinstance(member, Group):
                    pending.append((branch.below[-1], member))
            if more := len(group.members) - len(names):
                branch.below.append(_Branch(f"... and {more:,} more"))
        except OSError as error:  # a repr that raises would hide the rest
            branch.below.append(_Branch(printable(message_of(error))))
    return trunk


def _line(name: str, member: GroupMember) -> str:
    name = cut(name, _WIDEST // 2)
    if isinstance(member, Group):
        text = f"{name}/"
    elif isinstance(member, Variable):
        text = f"{name}  {_array_text(member)}"
    elif isinstance(member, Unreadable):
        text = f"{name}  unreadable: {member.cause}"
    else:
        text = f"{name}  type {member}"
    if isinstance(member, Group | Variable) and member.link:
        text += f"  -> {member.link}"
    return printable(cut(text, _WIDEST))


def _array_text(variable: Variable) -> str:
    source = variable.source
    if is_bare_dimension(variable):
        return "dimension"
    shape = str(source.shape)
    if variable.dims and all(variable.dim_names):
        shape = named_shape(variable.dim_names, source.shape)
    text = f"{shape} {source.dtype}"
    return f"{text}  virtual" if is_virtual(variable) else text


def named_shape(names: tuple[str, ...], shape: tuple[int, ...]) -> str:
    axes = [f"{name}: {length}" for name, length in zip(names, shape, strict=False)]
    return f"({', '.join(axes)})"


def _text_lines(branch: _Branch, indent: str) -> Iterator[str]:
    for twig in branch.below:
        is_last = twig is branch.below[-1]
        yield f"{indent}{'└─' if is_last else '├─'} {twig.text}"
        yield from _text_lines(twig, indent + ("   " if is_last else "│  "))


def _html(branch: _Branch, is_open: bool = False) -> str:
    text = html.escape(branch.text)
    if not branch.below:
        return f"<div>{text}</div>"
    below = "".join([_html(twig) for twig in branch.below])
    start = "<details open>" if is_open else "<details>"
    return f'{start}<summary>{text}</summary><div style="margin-left: 1.5em">{below}</div></details>'
