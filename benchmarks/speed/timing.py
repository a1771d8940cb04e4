"""Fair timing of a pair of functions."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Row(NamedTuple):
    work: str
    peer: str
    ours: float  # seconds
    theirs: float
    target: float  # the least acceptable theirs / ours

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        verdict = "met" if ratio >= self.target else "missed"
        times = " | ".join(f"{1e3 * t:,.{2 if t < 0.02 else 0}f}" for t in (self.ours, self.theirs))
        speed_up = f"{ratio:,.{1 if ratio < 10 else 0}f}×"
        return (
            f"| {self.work} | {self.peer} | {times} | {speed_up} | {self.target:.3g}×, {verdict} |"
        )


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def settle() -> None:
    """Let the last library's threads stop spinning, or they would slow the next."""
    time.sleep(0.3)


def race(*functions: Callable[[], Any], rounds: int = 5, seconds: float = 0.3) -> list[float]:
    """Median seconds per call, after a call to warm up. Turns alternate, so drift hits all."""
    times: list[list[float]] = [[] for _ in functions]
    for function in functions:
        timed(function)
    for _ in range(rounds):
        for function, record in zip(functions, times, strict=True):
            settle()
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                record.append(timed(function)[0])
    return [float(np.median(record)) for record in times]
