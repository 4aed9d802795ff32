"""Run the benchmarks, or those named, and put their tables into docs/benchmarks.md.

With --quick the page is left alone, the large cases are smaller, and each section's data is deleted.
"""

import argparse
import importlib
import os
import re
import shutil
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SECTION = re.compile(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->")


def markdown(header, rows, with_targets):
    shown = [place for place, label in enumerate(header) if with_targets or label != "Target"]
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(str(line[place]) for place in shown)} |" for line in lines)


def main():
    known = SECTION.findall(PAGE.read_text())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(known))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(known):
        parser.error(f"there is no section {unknown.pop()!r}")
    if options.quick:
        os.environ["QUICK_BENCHMARKS"] = "1"  # for the processes that they start, too
    from .harness import DATA

    for name in options.sections or known:
        header, rows = importlib.import_module(f"benchmarks.{name}").run()
        print(f"\n{markdown(header, rows, with_targets=True)}", flush=True)
        if options.quick:
            shutil.rmtree(DATA, ignore_errors=True)
            continue
        before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        figures = markdown(header, rows, with_targets=False)
        PAGE.write_text(f"{before}{start}{figures}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    main()
