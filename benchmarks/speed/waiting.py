"""What a user waits for, against the last release: import, first calls, warm calls, the demo."""

from collections.abc import Iterator

import numpy as np

from ..release import RELEASE, ROOT, release_folder, run_in

_FIRST_CALL = """
import os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads spin, which would count as work
import jax, numpy as np, jaxsel
points, key = np.random.default_rng(0).normal(size=(1000, 32)).astype("f"), jax.random.key(0)
start = time.process_time()
jax.block_until_ready(getattr(jaxsel, sys.argv[1])(points, 20, key=key))
print(time.process_time() - start)
"""
# One row and one pick past a shared size, where padding costs most.
_WARM_CALL = """
import sys, timeit
import jax, numpy as np, jaxsel
points, key = np.random.default_rng(0).normal(size=(1025, 32)).astype("f"), jax.random.key(0)
choose = lambda points: getattr(jaxsel, sys.argv[1])(points, 33, key=key)
choose = jax.jit(choose) if sys.argv[2:] else choose
call = lambda: jax.block_until_ready(choose(points))
call()
print(min(timeit.repeat(call, number=1, repeat=7)))
"""
_IMPORT = """
import time
start = time.perf_counter()
import jax
middle = time.perf_counter()
import jaxsel
print((time.perf_counter() - middle) / (middle - start))
"""
_DEMO = """
import time
start = time.perf_counter()
from jaxsel.__main__ import main
main()
print(time.perf_counter() - start)
"""
_SELECTORS = ["uniform", "k_center", "select", "kdpp", "dcted", "rpe"]


def rows() -> Iterator[str]:
    yield f"\n| wait | now | at {RELEASE} | ratio |\n| --- | --- | --- | --- |"
    yield _row("import, as a share of JAX's", _IMPORT, repeats=5)
    for name in _SELECTORS:
        yield _row(f"first {name} on 1,000 × 32, CPU s", _FIRST_CALL, name, repeats=3)
    for name in _SELECTORS:
        yield _row(f"warm {name} on 1,025 × 32, s", _WARM_CALL, name)
    yield _row("the demo, s", _DEMO)
    yield "\n| warm, on 1,025 × 32 | plain, ms | unpadded under jit, ms |\n| --- | --- | --- |"
    for name in _SELECTORS:
        padded, unpadded = (run_in(ROOT, _WARM_CALL, name, *how) for how in ([], ["jit"]))
        yield f"| {name} | {1e3 * padded:.3g} | {1e3 * unpadded:.3g} |"


def _row(work: str, script: str, *arguments: str, repeats: int = 1) -> str:
    pairs = [
        [run_in(x, script, *arguments) for x in (ROOT, release_folder())] for _ in range(repeats)
    ]
    now, then = np.median(pairs, axis=0)
    return f"| {work} | {now:.3g} | {then:.3g} | {now / then:.2f} |"
