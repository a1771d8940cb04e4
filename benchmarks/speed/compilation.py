"""Each selector's compile time, run time, and the memory that its compiled program needs."""

import inspect
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
from sklearn.decomposition import PCA

import jaxsel

from .. import datasets
from .timing import timed

_FUNCTIONS = [name for name in jaxsel.__all__ if inspect.isfunction(getattr(jaxsel, name))]
_FUNCTIONS = [name for name in _FUNCTIONS if name not in ("prune", "survey")]  # timed as jobs
SELECTORS = [x for x in _FUNCTIONS if [*inspect.signature(getattr(jaxsel, x)).parameters][1] == "k"]


def rows(folder: Path | None) -> Iterator[str]:
    yield "\n| 2,000 × 128, k = 100 | compile, s | run, s | peak memory, MB |"
    yield "| --- | --- | --- | --- |"
    images = datasets.load_scaled(folder, "mnist_2k2k")[0][:2000]
    features = PCA(128, random_state=0).fit_transform(images).astype(np.float32)
    committee = np.random.default_rng(0).dirichlet(np.ones(10), (5, 2000))
    predictions = {"fisher": committee[0], "badge": committee[0], "query_by_committee": committee}
    for name in SELECTORS:
        jax.clear_caches()
        call = jax.jit(partial(getattr(jaxsel, name), k=100))
        inputs = {"data": features, "key": jax.random.key(0)}
        inputs |= {"probabilities": predictions[name]} if name in predictions else {}
        seconds, program = timed(lambda call=call, inputs=inputs: call.lower(**inputs).compile())
        run = min(timed(partial(program, **inputs))[0] for _ in range(2))
        memory = program.memory_analysis()
        peak = (
            memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
        )
        yield f"| {name} | {seconds:.1f} | {run:.2g} | {peak / 1e6:.0f} |"
