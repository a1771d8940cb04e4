"""Regenerate the manual's figures, by running each benchmark command that its pages show.

The commands run one after another, and each one's output is saved under the name of its page. That
takes many hours in all. Run nothing else meanwhile.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from . import datasets
from .release import ROOT

_COMMAND = re.compile(r"python -m (benchmarks\.[^`#\n]+)")
_DATA = re.compile(r" --data \S+")
_GIVE_NO_FIGURES = "benchmarks.fetch", "benchmarks.device"


def commands_of(page: str) -> list[list[str]]:
    """The module and arguments of each benchmark in a page's text, without any `--data`."""
    found = _COMMAND.findall(page.replace("\\\n", " "))
    commands = dict.fromkeys(tuple(shlex.split(_DATA.sub("", line))) for line in found)
    return [list(command) for command in commands if command[0] not in _GIVE_NO_FIGURES]


def main() -> None:
    pages = {path.stem: path for path in sorted((ROOT / "docs").glob("*.md"))}
    parser = datasets.parser(__doc__)
    parser.add_argument("--pages", nargs="+", default=list(pages), choices=list(pages))
    parser.add_argument("--matching", default="", help="only commands that match this expression")
    parser.add_argument("--output", type=Path, default="build/figures", help="a folder")
    arguments, failed = parser.parse_args(), []
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in arguments.pages:
        for command in commands_of(pages[name].read_text(encoding="utf-8")):
            if not re.search(arguments.matching, line := shlex.join(command)):
                continue
            print(f"{name}: {line}", flush=True)
            with (arguments.output / f"{name}.md").open("a", encoding="utf-8") as file:
                print(f"\n## {line}\n", file=file, flush=True)
                whole = [sys.executable, "-m", *command, "--data", arguments.data.resolve()]
                if subprocess.run(whole, cwd=ROOT, stdout=file, check=False).returncode:
                    failed.append(line)
    sys.exit("\n".join(["These failed:", *failed]) if failed else None)


if __name__ == "__main__":
    main()
