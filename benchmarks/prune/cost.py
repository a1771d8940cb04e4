"""Time and peak memory on a large pool, beside `select`. Each is a first call, with compilation."""

from functools import partial

import numpy as np

import jaxsel

from .. import generated
from ..scale.processes import in_fresh_process, peak_gigabytes
from ..speed.timing import timed
from ..tables import show

_REDRAWN = 0.05
_ROWS_PER_CLUSTER = 50


def _a_tenth(name: str, size: int, classes: int) -> tuple[float, float]:
    """Each class is a set of planted clusters, but for the labels that are drawn again."""
    features, clusters = generated.planted(size, max(size // _ROWS_PER_CLUSTER, classes))
    rng = np.random.default_rng(1)
    labels = np.where(rng.random(size) < _REDRAWN, rng.permutation(clusters), clusters) % classes
    options = {"labels": labels} if name == "prune" else {}
    seconds = timed(partial(getattr(jaxsel, name), features, size // 10, **options))[0]
    return seconds, peak_gigabytes()


def compare(size: int, classes: int) -> None:
    found = {x: in_fresh_process(_a_tenth, x, size, classes) for x in ("select", "prune")}
    show(
        [f"a tenth of {size:,} × 128 in {classes:,} classes", "s", "GB"],
        ([name, f"{seconds:.0f}", f"{peak:.1f}"] for name, (seconds, peak) in found.items()),
    )
    print(f"\nprune takes {found['prune'][0] / found['select'][0]:.2f} times as long as select.")
