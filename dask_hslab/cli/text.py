"""The values of command-line options."""

import argparse
import contextlib
import json
import os
import re
import shlex
from typing import Any

_QUOTED = re.compile(r"""(['"])(.*)\1""", re.DOTALL)
# Digits among signs, separators and exponents, as in 4,294,967,295, -999,9 and 2**32-1.
_NUMBER_LIKE = re.compile(r"[-+*^.,'\s]*\d[-+*^.,'\s\deE]*")


def path(text: str) -> str:
    """Expand a `~` that the shell has not, as in quotes or after `=`."""
    if os.path.exists(text):
        return text
    return os.path.expanduser(text)


def shell_spelling(name: str, value: Any) -> str:
    """Write a keyword of Python as the option of a command."""
    if name == "drop_variables":
        name = "drop"
    flag = "--" + name.replace("_", "-")
    if value is ...:
        return flag
    return f"{flag} {shlex.quote(str(value))}"


def hint(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    # The text is not repeated, as it may hold keys.
    raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"anon": true}'""")


def byte_size(text: str) -> int:
    from dask.utils import parse_bytes

    with contextlib.suppress(ValueError, OverflowError):
        size = parse_bytes(text)
        if size > 0 and any(map(str.isdigit, text)):  # dask takes "MB" for 1MB
            return size
    raise argparse.ArgumentTypeError(f"expected a size, such as 500MB, not {text!r}")


def levels(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of levels, such as 1, not {text!r}")
    return int(text)


def placeholder(text: str) -> int | float | str:
    """Read a number, with every digit of an integer, or else a string."""
    if quoted := _QUOTED.fullmatch(text):
        return quoted[2]
    number = text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    with contextlib.suppress(ValueError):
        return int(number, 16 if "0x" in number.lower() else 10)
    with contextlib.suppress(ValueError):
        return float(number)
    if _NUMBER_LIKE.fullmatch(number):
        # As a string it would match no number, and say nothing.
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one plain number, such as 4294967295 or -999.9; repeat the option for several, "
            f"""or write "'{text}'" for a string"""
        )
    return text
