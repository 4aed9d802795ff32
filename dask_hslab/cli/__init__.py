"""The `dask-hslab` command: arguments in, library calls, text out.

`main` is the way in, and `_parser` ties each command to the function that runs it and yields its output.
Each command imports what it needs when it runs, so that `--help` does not wait for dask.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from .. import __version__
from ..errors import message_of, printable
from . import subsets
from .text import byte_size, hint, json_object, levels, path, placeholder, shell_spelling

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_JOINING_FLAGS = {"concat_dim": "--concat-dim", "drop_variables": "--drop"}  # those of `index`
# Those of `copy` that may be repeated: the flags, the parser, the form and the help.
_SUBSET_OPTIONS = (
    (("-v", "--variables"), subsets.names, "NAME,...", "only these, and their coordinates and bounds"),
    (("--sel",), subsets.labels, "NAME=FIRST..LAST", "labels, as in lat=20..60 or time=2020-01..2020-06"),
    (("--isel",), subsets.positions, "NAME=START:STOP:STEP", "positions, as a Python slice or a list"),
    (("--chunks",), subsets.lengths, "NAME=LENGTH,...", "the storage chunks; -1 is a whole dimension"),
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            for output in options.run(options):
                _print(output)
            sys.stdout.flush()
    except BrokenPipeError:
        # As under `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ArithmeticError, ImportError, LookupError, MemoryError, OSError, TypeError, ValueError) as error:
        _complain(_explanation(error, options))
        return 1
    return 0


def _print(output: str | list[str]) -> None:
    """A list of lines is shown at once, even through a pipe, since the next may be long in coming."""
    if isinstance(output, str):
        print(printable(output))
    elif output:
        print("\n".join(map(printable, output)), flush=True)


def _explanation(error: Exception, options: argparse.Namespace) -> str:
    """Return an error as one line, which advises only options that the command has."""
    from ..cf.refusals import JoinError

    if isinstance(error, JoinError) and error.ways_out:
        accepted = set(vars(options))
        if "drop" in accepted:
            accepted.add("drop_variables")
        error.advising(accepted, shell_spelling)
    first_line = message_of(error).partition("\n")[0]
    return " ".join([first_line, *getattr(error, "__notes__", ())])


def _complain(message: str) -> None:
    print(f"dask-hslab: {printable(message)}", file=sys.stderr)


def _reading_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"hints": dict(options.hint), "storage_options": options.storage_options}


def _scheduler(options: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    if options.scheduler is None:
        return contextlib.nullcontext()
    from distributed import Client

    return Client(options.scheduler)


def _info(options: argparse.Namespace) -> Iterator[list[str]]:
    # A listing makes many small objects and no garbage in circles, so frequent collections only slow it.
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from .info import describe_files

        yield from describe_files(
            options.file,
            options.name,
            depth=options.depth,
            with_attributes=options.attributes,
            as_json=options.json,
            **_reading_options(options),
        )
    finally:
        gc.set_threshold(*thresholds)


def _stats(options: argparse.Namespace) -> Iterator[str]:
    from .stats import open_numbers, statistics

    array = open_numbers(
        options.file, options.name, options.raw, options.placeholder, **_reading_options(options)
    )
    with _scheduler(options):
        results = statistics(array, progress=sys.stderr.isatty())
    for label, value in results.items():
        shown = "-" if value is None else str(value)
        yield f"{label:<8} {shown}"


def _query(options: argparse.Namespace) -> Iterator[str]:
    from ..querying import query

    with _scheduler(options):
        rows = query(
            options.file,
            options.expression,
            group=options.group,
            mask=options.mask and not options.raw,
            placeholder=options.placeholder,
            scale=options.scale and not options.raw,
            progress=sys.stderr.isatty(),
            **_reading_options(options),
        )
    if options.count:
        return iter([str(len(rows))])
    return map(str, rows)


def _index(options: argparse.Namespace) -> Iterator[str]:
    from ..api.indexing import index_files
    from ..archive.spec import ConcatSpec
    from ..cf.refusals import JoinError

    spec = ConcatSpec.of(options.concat_dim, options.group, options.drop)
    try:
        with _scheduler(options):
            index_files(options.files, options.output, spec, checks_dropped=True, **_reading_options(options))
    except JoinError as error:
        raise error.advising(_JOINING_FLAGS, _as_joining_flag) from None
    return iter(())


def _as_joining_flag(name: str, value: object) -> str:
    if value is ...:
        value = "NAME"
    return f"{_JOINING_FLAGS[name]} {value}"


def _copy(options: argparse.Namespace) -> Iterator[str]:
    from ..write.copying.copying import copy

    if options.max_memory:
        options.hint.append(("max_memory", options.max_memory))
    try:
        with _scheduler(options):
            copy(
                options.files,
                options.output,
                variables=options.variables,
                sel=subsets.by_name("--sel", options.sel),
                isel=subsets.by_name("--isel", options.isel),
                chunks=subsets.by_name("--chunks", options.chunks),
                compression=options.compression,
                concat_dim=options.concat_dim,
                group=options.group,
                mode="w" if options.overwrite else "w-",
                progress=options.progress,
                **_reading_options(options),
            )
    except FileExistsError as error:
        raise FileExistsError(f"{message_of(error)}; --overwrite replaces it") from None
    return iter(())


def _check(options: argparse.Namespace) -> Iterator[str]:
    from .check import check

    return check(options.paths, options.limit, dict(options.hint))


def _repair(options: argparse.Namespace) -> Iterator[str]:
    from ..hints import resolve_hints
    from ..storage.urls import is_url, without_secrets
    from ..write.outputs import repair

    for file in options.files:
        if not (is_url(file) or os.path.exists(file)):  # it may be a URL that has lost its scheme
            raise FileNotFoundError(f"cannot repair {without_secrets(file)!r}: there is no such file")
        if repair(file, resolve_hints(dict(options.hint))):
            yield f"{file}: an interrupted write was undone"
        else:
            yield f"{file}: nothing to repair"


def _demo(options: argparse.Namespace) -> Iterator[str]:
    from .demo import run_demo

    return run_demo()


def _parser() -> argparse.ArgumentParser:
    hinted = argparse.ArgumentParser(add_help=False)
    hinted.add_argument(
        "--hint", type=hint, action="append", default=[], metavar="KEY=VALUE", help="an I/O hint"
    )
    reading = argparse.ArgumentParser(add_help=False, parents=[hinted])
    reading.add_argument("--storage-options", type=json_object, metavar="JSON", help="passed to fsspec")
    computing = argparse.ArgumentParser(add_help=False, parents=[reading])
    computing.add_argument("--scheduler", metavar="ADDRESS", help="compute on this dask cluster")
    source = argparse.ArgumentParser(add_help=False)
    source.add_argument("file", type=path, metavar="FILE", help="a path, a quoted glob, a URL or an index")
    masking = argparse.ArgumentParser(add_help=False)
    masking.add_argument(
        "--placeholder",
        type=placeholder,
        action="append",
        metavar="VALUE",
        help="the value that means missing, in place of those in the attributes; may be repeated",
    )

    parser = argparse.ArgumentParser(
        prog="dask-hslab", description="Look into, check, index and copy HDF5 and netCDF files."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser(
        "info", parents=[source, reading], help="list datasets, and the reader for each"
    )
    info.add_argument("name", metavar="NAME", nargs="?", default="/", help="a dataset or group")
    info.add_argument("--depth", type=levels, metavar="N", help="list only so many levels below NAME")
    info.add_argument("-a", "--attributes", action="store_true", help="show attributes too")
    info.add_argument("--json", action="store_true", help="print JSON, with nothing cut short")
    info.set_defaults(run=_info)

    stats = commands.add_parser(
        "stats", parents=[source, computing, masking], help="print count, missing, min, max and mean"
    )
    stats.add_argument("name", metavar="NAME", help="a dataset, or DATASET.FIELD")
    stats.add_argument("--raw", action="store_true", help="neither mask nor unpack by the attributes")
    stats.set_defaults(run=_stats)

    search = commands.add_parser(
        "query", parents=[source, computing, masking], help="print the samples that match"
    )
    search.add_argument(
        "expression", metavar="EXPRESSION", help="such as: labels == 'cat' and images.mean > 100"
    )
    search.add_argument("--count", action="store_true", help="print their number instead of their indices")
    search.add_argument("--group", default="/", help="the group in which names are looked up")
    switch = argparse.BooleanOptionalAction
    search.add_argument("--mask", action=switch, default=True, help="treat missing values as unknown (on)")
    search.add_argument("--scale", action=switch, default=True, help="unpack by the attributes (on)")
    search.add_argument("--raw", action="store_true", help="neither mask nor unpack by the attributes")
    search.set_defaults(run=_query)

    index = commands.add_parser("index", parents=[computing], help="save or update an index of many files")
    index.add_argument(
        "files", type=path, metavar="FILES", nargs="+", help="paths, quoted globs, URLs, or an index"
    )
    index.add_argument("-o", "--output", type=path, metavar="INDEX", required=True, help="the index to write")
    index.add_argument("--concat-dim", metavar="NAME", help="the dimension to join along, or a new one")
    index.add_argument("--group", help="the group to index in each file")
    index.add_argument(
        "--drop", metavar="NAME,...", action="extend", type=subsets.names, help="variables to leave out"
    )
    index.set_defaults(run=_index)

    copy = commands.add_parser(
        "copy", parents=[computing], help="copy, subset, join and rechunk into one file"
    )
    copy.add_argument("files", type=path, metavar="FILES", nargs="+", help="paths, globs, URLs, or an index")
    copy.add_argument("-o", "--output", type=path, metavar="OUT", required=True, help="the file to write")
    copy.add_argument("-O", "--overwrite", action="store_true", help="replace it if it exists")
    for flags, parse, metavar, text in _SUBSET_OPTIONS:
        copy.add_argument(*flags, type=parse, action="extend", metavar=metavar, help=text)
    copy.add_argument("--compression", metavar="NAME[:LEVEL]", help="gzip, zstd, bzip2, bitshuffle or none")
    copy.add_argument("--max-memory", type=byte_size, metavar="SIZE", help="for rechunking (512MiB a core)")
    copy.add_argument("--concat-dim", metavar="NAME", help="the dimension to join along, or a new one")
    copy.add_argument("--group", help="copy only this group, which becomes the root")
    copy.add_argument("--progress", action=argparse.BooleanOptionalAction, help="a bar; shown on a terminal")
    copy.set_defaults(run=_copy)

    check = commands.add_parser("check", parents=[hinted], help="compare every dataset with what h5py reads")
    check.add_argument(
        "paths", type=path, metavar="PATH", nargs="+", help="a file, a quoted glob, or a folder to search"
    )
    check.add_argument(
        "--limit",
        type=byte_size,
        default="4GiB",
        metavar="SIZE",
        help="compare this much of each dataset (4GiB)",
    )
    check.set_defaults(run=_check)

    repair = commands.add_parser("repair", parents=[hinted], help="undo a write that was interrupted")
    repair.add_argument("files", type=path, metavar="FILES", nargs="+", help="local files")
    repair.set_defaults(run=_repair)

    demo = commands.add_parser("demo", help="run two whole jobs on samples, beside xarray and h5py")
    demo.set_defaults(run=_demo)
    return parser
