"""Print pins for the oldest Dask, narwhals and threadpoolctl that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
requirements = " ".join(project["dependencies"] + project["optional-dependencies"]["dask"])
floors = dict(re.findall(r"(\w+)\S*>=(\S+)", requirements))
floors["distributed"] = floors["dask"]  # the two are released together
print(*(f"{name}=={floors[name]}" for name in ["dask", "distributed", "narwhals", "threadpoolctl"]))
