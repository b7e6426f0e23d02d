"""Exit with 0 if this Python has the project's dependencies and those of the extra `asr`."""

import re
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
needed = project["dependencies"] + project["optional-dependencies"]["asr"]
modules = [re.split(r"[^\w-]", requirement)[0].replace("-", "_") for requirement in needed]
sys.exit(not all(map(find_spec, modules)))
