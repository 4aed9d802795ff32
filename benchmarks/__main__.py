"""Run the benchmarks, or those named, and put their tables into docs/benchmarks.md."""

import importlib
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SECTION = re.compile(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->")


def main(names):
    known = SECTION.findall(PAGE.read_text())
    if not set(names) <= set(known):
        sys.exit(f"the benchmarks are: {' '.join(known)}")
    for name in names or known:
        table = importlib.import_module(f"benchmarks.{name}").run()
        print(f"\n{table}", flush=True)
        before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        PAGE.write_text(f"{before}{start}{table}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    main(sys.argv[1:])
