"""Tables in Markdown, ready for the docs."""

import itertools
from collections.abc import Iterable

import numpy as np
import scipy.stats


def show(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def short(value: float, sign: str = "") -> str:
    return f"{value:{sign}.3f}".replace("0.", ".", 1)


def with_error(values: np.ndarray, sign: str = "") -> str:
    """The mean over splits, and its standard error."""
    return f"{short(values.mean(), sign)} ± {short(scipy.stats.sem(values))}"


def listed(values: Iterable[float], digits: int = 1) -> str:
    """Numbers for one cell, such as "1.5 / −0.2"."""
    return " / ".join(f"{value:z.{digits}f}".replace("-", "−") for value in values)
