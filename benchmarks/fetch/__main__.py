"""Build the benchmarks' data sets from their public sources. Archives that exist are kept."""

from functools import partial
from pathlib import Path

import numpy as np

from .. import datasets
from . import sources
from .convert import Archive


def save(archive: Archive, path: Path) -> None:
    """Under another name until it is whole, or the next run would keep an interrupted file."""
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        np.savez_compressed(file, **archive)
    unfinished.replace(path)


def main(command: list[str] | None = None) -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=[*sources.BUILDERS, "debian"])
    parser.add_argument(
        "--debian-index", help="for debian: the path or URL of a Packages file, plain, .gz or .xz"
    )
    arguments = parser.parse_args(command)
    builders = dict(sources.BUILDERS)
    if arguments.debian_index:
        builders["debian"] = partial(sources.debian, arguments.debian_index)
    elif "debian" in (arguments.sets or []):
        parser.error("debian needs --debian-index")

    arguments.data.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in arguments.sets or builders:
        path = arguments.data / f"{name}.npz"
        if path.exists():
            print(f"{path}: kept")
            continue
        try:
            save(builders[name](), path)
            print(f"{path}: built", flush=True)
        except Exception as error:  # one source that is down should not cost the others
            print(f"{path}: {type(error).__name__}: {error}", flush=True)
            failed.append(name)
    if failed:
        raise SystemExit(f"Not built: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
