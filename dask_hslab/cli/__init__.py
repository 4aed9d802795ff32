"""The `dask-hslab` command: arguments in, library calls, text out."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from .. import __version__
from ..api.opening import from_hdf
from ..errors import message_of
from ..querying import query
from .demo import run_demo
from .info import list_datasets
from .stats import statistics


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            for line in options.run(options):
                print(printable(line))
            sys.stdout.flush()
    except BrokenPipeError:
        # As under `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ArithmeticError, ImportError, LookupError, MemoryError, OSError, TypeError, ValueError) as error:
        _complain(" ".join([message_of(error).partition("\n")[0], *getattr(error, "__notes__", ())]))
        return 1
    return 0


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _complain(message: str) -> None:
    print(f"dask-hslab: {printable(message)}", file=sys.stderr)


def _reading_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"hints": dict(options.hint), "storage_options": options.storage_options}


def _scheduler(options: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    if options.scheduler is None:
        return contextlib.nullcontext()
    from distributed import Client

    return Client(options.scheduler)


def _info(options: argparse.Namespace) -> Iterator[str]:
    return list_datasets(options.file, options.name, **_reading_options(options))


def _stats(options: argparse.Namespace) -> Iterator[str]:
    interpret = not options.raw
    array = from_hdf(options.file, options.name, mask=interpret, scale=interpret, **_reading_options(options))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{options.name!r} holds {array.dtype}, and statistics need real numbers")
    with _scheduler(options):
        results = statistics(array, progress=sys.stderr.isatty())
    for label, value in results.items():
        yield f"{label:<8} {'-' if value is None else value!s}"


def _query(options: argparse.Namespace) -> Iterator[str]:
    with _scheduler(options):
        rows = query(
            options.file,
            options.expression,
            group=options.group,
            mask=options.mask,
            scale=options.scale,
            progress=sys.stderr.isatty(),
            **_reading_options(options),
        )
    return map(str, [len(rows)] if options.count else rows)


def _hint(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    # The text is not repeated, as it may hold keys.
    raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"anon": true}'""")


def _parser() -> argparse.ArgumentParser:
    reading = argparse.ArgumentParser(add_help=False)
    reading.add_argument("file", metavar="FILE", help="a path, a quoted glob or a URL")
    reading.add_argument(
        "--hint", type=_hint, action="append", default=[], metavar="KEY=VALUE", help="an I/O hint"
    )
    reading.add_argument("--storage-options", type=_json_object, metavar="JSON", help="passed to fsspec")
    computing = argparse.ArgumentParser(add_help=False, parents=[reading])
    computing.add_argument("--scheduler", metavar="ADDRESS", help="compute on this dask cluster")

    parser = argparse.ArgumentParser(prog="dask-hslab", description="Look into HDF5 and netCDF-4 files.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", parents=[reading], help="list datasets, and the reader for each")
    info.add_argument("name", metavar="NAME", nargs="?", default="/", help="a dataset or group")
    info.set_defaults(run=_info)

    stats = commands.add_parser("stats", parents=[computing], help="print count, missing, min, max and mean")
    stats.add_argument("name", metavar="NAME", help="a dataset")
    stats.add_argument("--raw", action="store_true", help="neither mask nor unpack by the attributes")
    stats.set_defaults(run=_stats)

    search = commands.add_parser("query", parents=[computing], help="print the samples that match")
    search.add_argument(
        "expression", metavar="EXPRESSION", help="such as: labels == 'cat' and images.mean > 100"
    )
    search.add_argument("--count", action="store_true", help="print their number instead of their indices")
    search.add_argument("--group", default="/", help="the group in which names are looked up")
    search.add_argument("--mask", action="store_true", help="treat missing values as unknown")
    search.add_argument("--scale", action="store_true", help="unpack by the attributes")
    search.set_defaults(run=_query)

    demo = commands.add_parser("demo", help="write a sample, read it, and compare with h5py")
    demo.set_defaults(run=lambda _: run_demo())
    return parser
