"""The progress bar, which needs the optional tqdm."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from .optional import import_extra
from .status import SelectionError

PATIENCE = 2.0  # seconds before a bar appears


@contextmanager
def progress_bar(
    wanted: Any, title: str, total: int, unit: str = "step", **options: Any
) -> Iterator[Callable[[int], Any]]:
    """A context that shows a bar of `total` steps, and gives a function to advance it by some.

    `wanted=None` shows one on a terminal or in a notebook, if tqdm is installed. `options` go to
    tqdm.
    """
    if wanted is not None and not isinstance(wanted, bool):
        raise SelectionError(f"progress must be True, False or None, not {wanted!r}.")
    if wanted is None:
        wanted = _is_watched(sys.stderr) and find_spec("tqdm") is not None
    if not wanted:
        yield lambda steps: None
        return
    options = {"delay": PATIENCE, "miniters": 1} | options
    tqdm = _unobtrusive(import_extra("tqdm.auto", "progress").tqdm)
    with tqdm(desc=title, total=total, unit=unit, **options) as bar:
        yield bar.update


def _is_watched(stream: Any) -> bool:
    """Whether a stream goes to a terminal or a notebook."""
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(stream, "isatty") and stream.isatty())


@cache
def _unobtrusive(tqdm: type) -> Any:
    """tqdm, without its monitoring thread, or its lock, which fixes how processes are started."""
    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
