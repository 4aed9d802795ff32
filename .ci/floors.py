"""Print constraints for pip that hold each dependency in pyproject.toml to the oldest release it allows."""

import itertools
import re
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text())
requirements = itertools.chain(
    settings["build-system"]["requires"],
    settings["project"]["dependencies"],
    *settings["project"]["optional-dependencies"].values(),
)
for requirement in requirements:
    if floor := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=(.+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
