"""The searches for copies beside FAISS, exact against exact. Run nothing else meanwhile."""

from functools import partial
from pathlib import Path

import faiss
import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse import csgraph, csr_array
from sklearn.model_selection import GroupShuffleSplit
from sklearn.preprocessing import normalize

import jaxsel

from . import datasets, generated
from .scale.processes import in_fresh_process, peak_gigabytes
from .speed.timing import race, timed
from .tables import show

_HEADER = ["work", "jaxsel, s", "FAISS, s", "speed-up", "decisions that differ"]
_RECALL, _PLANTED_AT = 0.99, 0.95
_TUNED_ON = 20  # FAISS's index is tuned and timed on one row in so many
_ROUNDING = 1e-6


def _corpus(folder: Path, name: str) -> np.ndarray:
    return normalize(datasets.load(folder, name)[0]).astype(np.float32)


def _flat(pool: np.ndarray) -> faiss.Index:
    index = faiss.IndexFlatIP(pool.shape[1])
    index.add(pool)
    return index


def _kept(starts: np.ndarray, similar: np.ndarray) -> np.ndarray:
    """The sequential method, on the result of a range search."""
    keep = np.zeros(len(starts) - 1, bool)
    for row in range(len(keep)):
        keep[row] = not keep[similar[starts[row] : starts[row + 1]]].any()
    return keep


def _row(work: str, ours: float, theirs: float, differ: int) -> list[str]:
    return [work, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}×", str(differ)]


def exact(folder: Path, name: str, size: int) -> None:
    corpus = _corpus(folder, name)
    isotropic = normalize(np.random.default_rng(0).standard_normal((size, 128), np.float32))

    def copies(title: str, pool: np.ndarray, threshold: float) -> list[str]:
        call = partial(jaxsel.deduplicate, pool, threshold)
        ours = race(call, rounds=3)[0]
        theirs, (starts, _, similar) = timed(lambda: _flat(pool).range_search(pool, threshold))
        differ = np.sum(np.asarray(call().keep) != _kept(starts, similar))
        return _row(
            f"{title}, {len(pool):,} × {pool.shape[1]}, at {threshold}", ours, theirs, differ
        )

    def leaks(threshold: float) -> list[str]:
        references, queries = (
            corpus[: -len(corpus) // 5][:25_000],
            corpus[-len(corpus) // 5 :][:5000],
        )
        ours = partial(jaxsel.nearest, queries, references, at_least=threshold)
        theirs = partial(_flat(references).search, queries, 1)
        best = theirs()[0][:, 0]
        differ = (np.asarray(ours().found) != (best >= threshold)) & (
            abs(best - threshold) > _ROUNDING
        )
        work = f"nearest, {len(queries):,} against {len(references):,} of {name}, at {threshold}"
        return _row(work, *race(ours, theirs, rounds=3), differ.sum())

    works = [
        partial(copies, name, corpus, 0.9),
        partial(copies, name, corpus, 0.95),
        partial(copies, "isotropic rows", isotropic, 0.8),
        partial(copies, "frames of a video", generated.frames(size), 0.9),
        partial(leaks, 0.9),
    ]
    show(_HEADER, (work() for work in works))


def groups(folder: Path, name: str, thresholds: tuple[float, ...]) -> None:
    """`duplicate_groups` beside `deduplicate`, and beside SciPy's components of FAISS's pairs."""
    corpus = _corpus(folder, name)

    def components(threshold: float) -> np.ndarray:
        starts, cosines, similar = _flat(corpus).range_search(corpus, threshold)
        pairs = csr_array((cosines, similar, starts.astype(int)), shape=(len(corpus),) * 2)
        labels = csgraph.connected_components(pairs, directed=False)[1]
        return np.unique(labels, return_index=True)[1][labels]

    def leaks(labels: np.ndarray, threshold: float) -> int:
        train, test = next(GroupShuffleSplit(random_state=0).split(corpus, groups=labels))
        return int(jaxsel.nearest(corpus[test], corpus[train], at_least=threshold).found.sum())

    def row(threshold: float) -> list[object]:
        calls = [
            partial(x, corpus, threshold) for x in (jaxsel.duplicate_groups, jaxsel.deduplicate)
        ]
        ours, dropping = race(*calls, rounds=3)
        theirs, expected = timed(partial(components, threshold))
        found, original = np.asarray(calls[0]()), np.asarray(calls[1]().original)
        return [
            f"{name} at {threshold}",
            *(f"{x:.2f}" for x in (ours, ours / dropping, theirs)),
            np.sum(found != expected),
            np.bincount(found).max(),
            *(leaks(labels, threshold) for labels in (found, original)),
        ]

    times = ["duplicate_groups", "s", "over deduplicate's", "FAISS and SciPy, s"]
    counts = ["rows that differ", "largest group", "leaks", "leaks by original"]
    show(times + counts, map(row, thresholds))


def _deduplicate_planted(size: int, recall: float) -> tuple[float, float, np.ndarray]:
    pool = generated.near_copies(size, 128)
    seconds, found = timed(partial(jaxsel.deduplicate, pool, _PLANTED_AT, recall=recall))
    return seconds, peak_gigabytes(), np.asarray(found.original)


def _inverted_lists(size: int, original: np.ndarray) -> tuple[float, int, float]:
    """The time of FAISS's index with the fewest probes that find enough of the copies."""
    pool, cells = generated.near_copies(size, 128), 4 * int(size**0.5)
    index = faiss.index_factory(128, f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    building = timed(lambda: (index.train(pool[: 64 * cells]), index.add(pool)))[0]
    rows = np.arange(0, size, _TUNED_ON)
    for index.nprobe in 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64:
        seconds, (starts, _, similar) = timed(partial(index.range_search, pool[rows], _PLANTED_AT))
        asking = np.repeat(rows, np.diff(starts).astype(int))
        found = (similar == original[asking]) & (similar != asking)
        recall = found.sum() / np.sum(original[rows] != rows)
        if recall >= _RECALL:
            break
    return building + _TUNED_ON * seconds, index.nprobe, recall


def quick(size: int) -> None:
    """First calls, on planted copies. The exact search gives the truth."""
    runs = [in_fresh_process(_deduplicate_planted, size, recall) for recall in (1, _RECALL)]
    copies = runs[0][2] != np.arange(size)
    rows = [
        [
            name,
            f"{seconds:.0f}",
            f"{gigabytes:.1f}",
            f"{np.mean((x != np.arange(size))[copies]):.4f}",
        ]
        for name, (seconds, gigabytes, x) in zip(["exact", f"recall={_RECALL}"], runs, strict=True)
    ]
    seconds, probes, recall = _inverted_lists(size, runs[0][2])
    rows.append([f"FAISS's IVF, {probes} probes", f"{seconds:.0f}", "", f"{recall:.4f}"])
    show([f"{size:,} × 128", "s", "GB", "recall"], rows)


def thresholds(folder: Path, name: str, path: Path) -> None:
    corpus, grid = _corpus(folder, name), [0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99, 1]
    dropped = [100 * np.mean(~np.asarray(jaxsel.deduplicate(corpus, x).keep)) for x in grid]
    figure, ax = plt.subplots(figsize=(5, 2.9), layout="constrained")
    ax.plot(grid, dropped, ".-")
    ax.set(xlabel="threshold", ylabel="% of rows dropped", ylim=0, title=name)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=["exact", "groups", "recall", "figure"])
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--figures", type=Path, default="docs/figures")
    parser.add_argument("--quick", action="store_true", help="in miniature, on bundled digits")
    arguments = parser.parse_args()
    if arguments.quick:
        exact(arguments.data, "digits", 1797)
        return groups(arguments.data, "digits", (0.98,))
    parts = {
        "exact": partial(exact, arguments.data, "debian", 80_000),
        "groups": partial(groups, arguments.data, "debian", (0.95, 0.9)),
        "recall": partial(quick, arguments.size),
        "figure": partial(
            thresholds, arguments.data, "debian", arguments.figures / "thresholds.png"
        ),
    }
    for name in arguments.parts:
        parts[name]()


if __name__ == "__main__":
    main()
