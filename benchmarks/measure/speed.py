"""The time and memory of a survey of a large pool, beside those of `select`."""

from functools import partial

import jax
import numpy as np

import jaxsel

from .. import generated, tables
from ..scale.processes import in_fresh_process, peak_gigabytes
from ..speed.timing import timed

_CALLS = ["select", "survey", "survey, with a model of 10 classes"]
_K, _REPEATS = 1000, 3


def _measure(name: str, size: int) -> list[float]:
    features, _ = generated.clusters(size)
    options = {"key": jax.random.key(0)}
    if "model" in name:
        options["probabilities"] = np.asarray(jax.nn.softmax(features[:, :10]))
    call = partial(jaxsel.select if name == "select" else jaxsel.survey, features, _K, **options)
    first, *later = (timed(call)[0] for _ in range(1 + _REPEATS))
    return [first, np.median(later), peak_gigabytes()]


def report(size: int) -> None:
    found = np.array([in_fresh_process(_measure, name, size) for name in _CALLS])
    rows = (
        [name, *(f"{x:.1f} ({x / y:.2f}×)" for x, y in zip(row, found[0], strict=True))]
        for name, row in zip(_CALLS, found, strict=True)
    )
    tables.show([f"{_K:,} of {size:,} × 128", "first call, s", "s", "GB"], rows)
