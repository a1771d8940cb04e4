"""`nearest` on Dask collections: a task for each block of queries and each block of references.

The calling process keeps each query's best match over the blocks.
"""

from typing import Any

import dask
import jax
import numpy as np

from .._core.inputs import Real, aligned
from .._core.status import SelectionError, healthy
from .._duplicates import Matches, as_recall, find_nearest
from .._neighbors import Table
from ._shards import read_shards, warn_of_units
from ._tasks import task


def nearest_on_dask(
    queries: Any, references: Any, *, at_least: Any = None, recall: float = 1.0
) -> Matches:
    """`jaxsel.nearest`, where the queries, the references or both are a Dask collection."""
    at_least, recall = as_threshold(at_least, "at_least", at_least=-1), as_recall(recall)
    queries = aligned(queries, references, "queries")
    asking, listed = read_shards(queries, "queries"), read_shards(references, "references")
    if asking.width != listed.width:
        widths = [asking.width, listed.width]
        raise SelectionError(f"queries and references must have the same columns, not {widths}.")
    larger = (references, listed) if listed.size >= asking.size else (queries, asking)
    warn_of_units(*larger)
    own, theirs = (
        [(rows, x.take(rows)) for rows in x.blocks(np.arange(x.size))] for x in (asking, listed)
    )
    # A round holds one block of the smaller side, and the other side streams past it. In one graph
    # for all pairs, the local scheduler would keep a whole side in memory.
    if len(own) < len(theirs):
        rounds = ([(first, second) for second in theirs] for first in own)
    else:
        rounds = ([(first, second) for first in own] for second in theirs)

    indices, best = np.full(asking.size, listed.size, np.int32), np.full(asking.size, -np.inf)
    for pairs in rounds:
        found = dask.compute(*(task(match, a[1], b[1], at_least, recall) for a, b in pairs))
        for ((rows, _), (others, _)), (places, similarity) in zip(pairs, found, strict=True):
            better = similarity > best[rows]
            indices[rows[better]], best[rows[better]] = others[places[better]], similarity[better]
    arrays = jax.device_put((indices, best.astype(similarity.dtype), indices < listed.size))
    return Matches(arrays[0], arrays[1], arrays[2], recall < 1, healthy())


def as_threshold(value: Any, name: str, **lower: float) -> float | None:
    """A threshold on the cosine as a float, checked before any row is read. None stays None.

    It is at most 1, and `lower` is its lower bound, as `above=` or `at_least=`.
    """
    kind = Real(at_most=1, **lower)
    kind.check(number := kind.read(value, name), name, np.float32)
    return None if number is None else float(number)


def match(
    queries: np.ndarray, references: np.ndarray, at_least: float | None, recall: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest reference and their similarity, which is −inf if there is none."""
    found = jax.device_get(find_nearest(Table(queries), Table(references), at_least, recall))
    return found.indices, found.similarity
