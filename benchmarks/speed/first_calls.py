"""The first call of each job and of two sweeps, in a new process, beside the last release's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .. import datasets
from ..release import RELEASE, ROOT, release_folder, run_in

_ROWS, _REPEATS = 10_000, 3
_TWO_CALLS = """
import sys, time
import jax, numpy as np, jaxsel
from jaxsel import evaluate
X, y = np.load(sys.argv[1]).values()
key, seconds = jax.random.key(0), []

def sweep(selector, k, **grid):
    splits = evaluate.random_splits(len(y), 2, pool_share=0.6)
    options = {"budgets": [k], "splits": splits, "standardize": True, "progress": False}
    return evaluate.one_shot(selector, X, y, grid=grid, **options).scores

for _ in range(2):
    start = time.perf_counter()
    jax.block_until_ready(eval(sys.argv[2]))
    seconds.append(time.perf_counter() - start)
print(seconds)
"""
_JOBS = {
    "`select`, 300": "jaxsel.select(X, 300)",
    "`prune`, 1,000": "jaxsel.prune(X, 1000, labels=y)",
    "`survey`, 300": "jaxsel.survey(X, 300, key=key)",
    "`deduplicate`, at 0.95": "jaxsel.deduplicate(X, 0.95)",
}
_RPE = "sweep(jaxsel.rpe, 10, ridge=np.logspace(-5, 0, 6), alpha=np.arange(20) / 20)"
_DCTED = "sweep(jaxsel.dcted, 20, diversity=[0.0, 0.1, 1.0, 10.0])"


def rows(folder: Path) -> Iterator[str]:
    yield f"\n| s, now / at {RELEASE} | first call | with the persistent cache | second call |"
    yield "| --- | --- | --- | --- |"
    features, labels = datasets.load(folder, "clinc")
    some = np.random.default_rng(0).permutation(len(labels))[:_ROWS]
    for name, call in _JOBS.items():
        yield _row(name, call, features[some].astype(np.float32), labels[some], _REPEATS)
    yield _row("RPE on heart, 240 cells", _RPE, *datasets.load(folder, "heart"), 1)
    digits = (part[:500] for part in datasets.load(folder, "digits"))
    yield _row("DCTED on 500 digits, 8 cells", _DCTED, *digits, 1)


def _row(name: str, call: str, features: np.ndarray, labels: np.ndarray, repeats: int) -> str:
    """Medians over `repeats`, in which the two versions take turns."""
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(data := Path(scratch) / "data.npz", features, labels)

        def both(cache: Path | None = None) -> list[list[float]]:
            versions = ROOT, release_folder()
            return [run_in(x, _TWO_CALLS, data, call, cache=cache) for x in versions]

        first, second = np.median([both() for _ in range(repeats)], axis=0).T
        filling_then_cached = [both(Path(scratch) / "cache") for _ in range(repeats + 1)]
    cached = np.median(filling_then_cached[1:], axis=0)[:, 0]
    cells = (f"{now:.2f} / {then:.2f} = {now / then:.2f}" for now, then in (first, cached, second))
    return f"| {name} | {' | '.join(cells)} |"
