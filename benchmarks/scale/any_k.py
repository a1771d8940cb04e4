"""Time and memory on the graph of nearest neighbours, with FAISS in the same run."""

import tempfile
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import jaxsel

from .. import generated, tasks
from ..release import RELEASE, ROOT, release_folder, run_in
from ..speed.timing import Row, race, timed
from ..tables import show
from . import budgets
from .processes import in_fresh_process, peak_gigabytes

_HEADER = ["work", "peer", "ours, ms", "theirs, ms", "speed-up", "needed"]
_TWO_CALLS = """
import json, sys, time, numpy as np, jaxsel
pool, seconds = np.load(sys.argv[1]), []
for _ in range(2):
    start = time.perf_counter()
    jaxsel.select(pool, 1000).indices.block_until_ready()
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
"""


def against_faiss(folder: Path) -> None:
    pool = tasks.load(folder, "mnist_pca").pool

    def row(k: int) -> str:
        ours = race(partial(jaxsel.select, pool, k), rounds=3)[0]
        theirs = timed(partial(budgets.faiss_picks, pool, k))[0]
        return str(Row(f"select, {k:,} of 60,000 × 64", "FAISS's k-means", ours, theirs, 1))

    show(_HEADER, [])
    print(*map(row, (1000, 6000)), sep="\n")


def against_release(folder: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, tasks.load(folder, "mnist_pca").pool)
        versions = ROOT, release_folder()
        times = np.median(
            [[run_in(x, _TWO_CALLS, file.name) for x in versions] for _ in range(3)], 0
        )
    show(_HEADER, [])
    for call, (ours, theirs) in zip(["first", "second"], times.T, strict=True):
        print(Row(f"select, 1,000 of 60,000 × 64, {call} call", RELEASE, ours, theirs, 1 / 1.15))


def explaining() -> None:
    pool = generated.planted(200_000, 4000, 64)[0]
    picks = np.random.default_rng(0).permutation(len(pool))[:20_000]
    ours, theirs = partial(jaxsel.explain, pool, picks), partial(faiss.knn, pool, pool[picks], 1)
    show(_HEADER, [])
    print(Row("explain, 20,000 of 200,000 × 64", "FAISS", *race(ours, theirs, rounds=1), 1))


def _missed(labels: np.ndarray, picks: np.ndarray) -> str:
    """The planted clusters with no pick, beside those that random picks leave out."""
    chance = np.random.default_rng(0).permutation(len(labels))[: len(picks)]
    ours, theirs = (len(set(labels)) - len(set(labels[x])) for x in (picks, chance))
    return f"{ours} planted clusters missed, to {theirs} for random picks"


def _select_a_tenth(size: int) -> tuple[float, float, str]:
    features, labels = generated.planted(size, size // 50)
    seconds, picked = timed(partial(jaxsel.select, features, size // 10))
    return seconds, peak_gigabytes(), _missed(labels, np.asarray(picked.indices))


def a_tenth(size: int) -> None:
    """A first call. FAISS's round is estimated from a fiftieth of the rows."""
    seconds, gigabytes, missed = in_fresh_process(_select_a_tenth, size)
    features, _ = generated.planted(size // 10, size // 50)
    theirs = 50 * timed(partial(faiss.knn, features[: size // 50], features, 1))[0]
    show(_HEADER, [])
    print(Row(f"select, a tenth of {size:,} × 128", "one round of FAISS", seconds, theirs, 8))
    print(f"\n{gigabytes:.1f} GB at the peak; {missed}.")


def _select_from_file(path: Path, k: int) -> tuple[float, float, np.ndarray]:
    seconds, picked = timed(partial(jaxsel.select, np.load(path, mmap_mode="r"), k))
    return seconds, peak_gigabytes(), np.asarray(picked.indices)


def _write_file(path: Path, size: int, width: int) -> np.ndarray:
    features, labels = generated.planted(size, size // 50)
    mixing = np.random.default_rng(1).standard_normal((features.shape[1], width), np.float32)
    with path.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (size, width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, size, 4096):
            file.write((features[start : start + 4096] @ mixing).astype("<f2").tobytes())
    return labels


def from_a_file(size: int = 250_000, width: int = 8192) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pool.npy"
        labels = in_fresh_process(_write_file, path, size, width)
        seconds, gigabytes, picks = in_fresh_process(_select_from_file, path, size // 10)
        print(
            f"\nA tenth of {size:,} × {width:,} in float16, "
            f"a file of {path.stat().st_size / 1e9:.1f} GB: "
            f"{seconds:.0f} s with compilation, {gigabytes:.1f} GB at the peak, "
            f"{_missed(labels, picks)}."
        )
