"""Running a script against an earlier release, for ratios within one run."""

import functools
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

RELEASE = "b9ca3eb"
ROOT = Path(__file__).parents[1]
_SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def release_folder() -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASE, "jaxsel"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(_SCRATCH.name, filter="data")
    return Path(_SCRATCH.name)


def run_in(folder: Path, script: str, *arguments: object, cache: Path | None = None) -> Any:
    """The JSON that a script prints last, in a fresh process that imports jaxsel from `folder`.

    JAX's persistent compilation cache is off, unless `cache` names a folder for it.
    """
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(cache is not None)}
    if cache is not None:
        environment["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return json.loads(output.splitlines()[-1])
