"""Reading the pickles that PyTables keeps in attributes, without running anything that they name.

PyTables writes protocol 0. `pickletools` splits that into instructions, and only those that build plain
data are carried out. Where a pickle would import or call something, a note of that takes its place.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass
from typing import Any

_LITERALS = frozenset({"INT", "LONG", "FLOAT", "STRING", "UNICODE", "NONE"})
_SCALARS = (str, int, float, type(None))


@dataclass(frozen=True, eq=False, repr=False)
class Imported:
    """In place of a class or a function."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Called:
    """In place of the result of a call."""

    function: Any
    arguments: tuple[Any, ...]

    @property
    def name(self) -> str:
        return self.function.name if isinstance(self.function, Imported) else ""


def read_pickle(stored: bytes) -> Any:
    """Return lists, tuples, dicts, scalars and those notes; or raise ValueError.

    The result may hold itself, or one part very many times. Look only as deep as is expected.
    """
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(stored):
            machine.follow(opcode.name, argument)
        return machine.stack.pop()
    except (AttributeError, LookupError, TypeError):
        raise ValueError("the pickle is damaged") from None


def is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALARS)


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def follow(self, instruction: str, argument: Any) -> None:
        if instruction in _LITERALS:
            self.stack.append(argument)
        elif instruction == "MARK":
            self._below_marks.append(self.stack)
            self.stack = []
        elif instruction in ("LIST", "TUPLE", "DICT"):
            items, self.stack = self.stack, self._below_marks.pop()
            self.stack.append(_collected(instruction, items))
        elif instruction == "APPEND":
            item = self.stack.pop()
            self.stack[-1].append(item)
        elif instruction == "SETITEM":
            value, key = self.stack.pop(), self.stack.pop()
            self.stack[-1][_as_key(key)] = value
        elif instruction == "PUT":
            self._memo[argument] = self.stack[-1]
        elif instruction == "GET":
            self.stack.append(self._memo[argument])
        elif instruction == "GLOBAL":
            self.stack.append(Imported(argument.replace(" ", ".")))
        elif instruction == "REDUCE":
            arguments, function = self.stack.pop(), self.stack.pop()
            if not isinstance(arguments, tuple):
                raise ValueError("the pickle is damaged")
            self.stack.append(Called(function, arguments))
        elif instruction == "BUILD":
            self.stack.pop()  # the state of an object that was never made
        elif instruction != "STOP":
            raise ValueError(f"the pickle holds more than plain data (the instruction {instruction})")


def _collected(instruction: str, items: list[Any]) -> Any:
    if instruction == "TUPLE":
        return tuple(items)
    if instruction == "DICT":
        return dict(zip(map(_as_key, items[::2]), items[1::2], strict=True))
    return items


def _as_key(key: Any) -> Any:
    """Hashing nested tuples could take for ever."""
    if not is_scalar(key):
        raise ValueError("the pickle holds more than plain data (a key that is no name or number)")
    return key
