"""Time and memory from float16 Parquet. Every timing has fresh processes, and so compiles."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from sklearn.preprocessing import normalize

import jaxsel

from .. import generated
from ..scale.processes import in_fresh_process, peak_gigabytes
from ..tables import show

WIDTH, SHARD_ROWS, CLUSTERS, ROWS_PER_PICK = 128, 100_000, 1000, 100
THRESHOLD, RECALL = 0.95, 0.99


def _sorted_clusters(size: int) -> Iterator[np.ndarray]:
    """A shard at a time, as far apart as `generated.planted` puts them."""
    rng = np.random.default_rng(0)
    centers = 2 * rng.standard_normal((CLUSTERS, WIDTH), np.float32)
    for rows in np.array_split(np.arange(size), max(size // SHARD_ROWS, 8)):
        yield centers[rows * CLUSTERS // size] + rng.standard_normal((len(rows), WIDTH), np.float32)


@contextlib.contextmanager
def _written(shards: Iterable[np.ndarray]) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        for number, shard in enumerate(shards):
            entries = shard.astype(np.float16).ravel()
            vectors = pa.FixedSizeListArray.from_arrays(entries, shard.shape[1])
            pq.write_table(pa.table({"embedding": vectors}), Path(folder, f"{number:05}.parquet"))
        yield folder


@contextlib.contextmanager
def _two_workers() -> Iterator[Client]:
    local = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2.5GB"}
    with LocalCluster(host="127.0.0.1", **local, **sizes) as cluster, Client(cluster) as client:
        yield client


def _loaded(folder: str) -> np.ndarray:
    vectors = pq.read_table(folder)["embedding"].combine_chunks()
    return vectors.flatten().to_numpy().reshape(len(vectors), -1)


def _on_workers(folder: str, k: int) -> list[float]:
    """Seconds, the highest peak of a worker in GB, and how many workers were restarted."""
    with _two_workers() as client:
        before, start = set(client.nthreads()), time.perf_counter()
        picked = jaxsel.select(dd.read_parquet(folder).embedding, k)
        assert len(np.unique(picked.indices)) == k
        seconds, peaks = time.perf_counter() - start, client.run(peak_gigabytes)
    return [seconds, max(peaks.values()), len(before - set(peaks))]


def _in_one_process(folder: str, k: int) -> list[float]:
    start = time.perf_counter()
    jaxsel.select(_loaded(folder), k).indices.block_until_ready()
    return [time.perf_counter() - start, peak_gigabytes(), 0]


def _report(label: str, runs: dict[str, list[float]]) -> None:
    header = [label, "seconds", "peak GB of a process", "workers restarted"]
    show(header, ([name, f"{x[0]:.1f}", f"{x[1]:.2f}", x[2]] for name, x in runs.items()))
    first, second = runs.values()
    print(f"\nThe ratio of the times is {second[0] / first[0]:.2f}.")


def growth(size: int) -> None:
    runs = {}
    for rows in size // 10, size:
        with _written(_sorted_clusters(rows)) as folder:
            runs[f"{rows:,}"] = _on_workers(folder, rows // ROWS_PER_PICK)
    _report("rows, of which 1% are picked", runs)
    print(f"The caller, with the scheduler, peaked at {peak_gigabytes():.2f} GB.")


def overhead(size: int) -> None:
    with _written(_sorted_clusters(size)) as folder:
        alone = in_fresh_process(_in_one_process, folder, size // ROWS_PER_PICK)
        runs = {"one process": alone, "two workers": _on_workers(folder, size // ROWS_PER_PICK)}
    _report(f"1% of {size:,} rows", runs)


def _planted_copies(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows like those of `generated.near_copies`, in float16, and each one's family.

    A family is a row and the copies that were made of it. Rows of different families are unrelated
    directions in 128 dimensions, and so are never copies.
    """
    rng, count = np.random.default_rng(0), size // 4
    places, families = rng.permutation(size), np.arange(size)
    families[places[:count]] = rng.choice(places[count:], count)
    rows = np.empty((size, WIDTH), np.float16)
    for block in np.array_split(rows, -(-size // SHARD_ROWS)):
        block[:] = rng.standard_normal(block.shape, np.float32)
    for copies in np.array_split(places[:count], -(-count // SHARD_ROWS)):
        rows[copies] = rng.uniform(0, 0.4, (len(copies), 1)) * rows[copies] + rows[families[copies]]
    return rows, families


def _dropped_exactly(rows: np.ndarray, families: np.ndarray) -> np.ndarray:
    """The sequential method in float64, within each family: all second rows, then all third."""
    order, dropped = np.argsort(families, kind="stable"), np.zeros(len(rows), bool)
    ranks = np.arange(len(rows)) - np.searchsorted(families[order], families[order])
    for rank in range(1, ranks.max() + 1):
        for places in np.array_split(np.flatnonzero(ranks == rank), -(-len(rows) // SHARD_ROWS)):
            for back in range(1, rank + 1) if len(places) else ():
                later, earlier = order[places], order[places - back]
                cosines = np.vecdot(*(normalize(rows[x].astype(float)) for x in (later, earlier)))
                dropped[later] |= (cosines >= THRESHOLD) & ~dropped[earlier]
    return dropped


def recall(size: int) -> None:
    """How `deduplicate(recall=0.99)` grows with no groups. A quarter of the rows are edits."""
    runs, shares = {}, []
    for count in size // 10, size:
        rows, families = _planted_copies(count)
        copies, shards = _dropped_exactly(rows, families), max(count // SHARD_ROWS, 2)
        with _written(np.array_split(rows, shards)) as folder, _two_workers() as client:
            before, start = set(client.nthreads()), time.perf_counter()
            found = jaxsel.deduplicate(dd.read_parquet(folder).embedding, THRESHOLD, recall=RECALL)
            seconds, peaks = time.perf_counter() - start, client.run(peak_gigabytes)
        runs[f"{count:,}"] = [seconds, max(peaks.values()), len(before - set(peaks))]
        assert np.array_equal(families[np.asarray(found.original)], families)
        shares.append(np.mean(~np.asarray(found.keep)[copies]))
    _report(f"rows, de-duplicated with recall={RECALL}", runs)
    print(f"The shares of the copies found are {shares[0]:.4f} and {shares[1]:.4f}.")


def duplicates(size: int) -> None:
    rng = np.random.default_rng(0)
    options = {
        "importance": rng.integers(1000, size=size),
        "labeled": rng.random(size) < 0.01,
        "groups": np.where(rng.random(size) < 0.7, 0, rng.integers(20, size=size)),
    }

    def row(name: str, keywords: dict[str, np.ndarray]) -> list[str]:
        start = time.perf_counter()
        ours = jaxsel.deduplicate(dd.read_parquet(folder).embedding, 0.95, **keywords)
        middle = time.perf_counter()
        theirs = jaxsel.deduplicate(_loaded(folder), 0.95, **keywords)
        counts = size - np.sum(theirs.keep), np.sum(ours.original != theirs.original)
        times = middle - start, time.perf_counter() - middle
        return [name, *(f"{x:,}" for x in counts), *(f"{x:.1f}" for x in times)]

    header = [f"{size:,} rows", "dropped", "decided otherwise", "two workers, s", "one process, s"]
    with _written(np.array_split(generated.near_copies(size), 8)) as folder, _two_workers():
        show(header, (row(*x) for x in [("plain", {}), (", ".join(options), options)]))
