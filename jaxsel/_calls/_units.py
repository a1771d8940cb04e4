"""Warning of a column whose units are so large that the other columns count for nothing.

On a sample of pairs of rows, each column has a *low* difference, which three pairs in four exceed,
and a root-mean-square one. The m columns with the largest low differences drown the rest if the
least of those exceeds ten times the root-mean-square distance in all the rest together.

A lower quartile is small for a rare category, for a sentinel and for clusters that lie far apart,
all of which are large in some pairs only. Pixels and embeddings have no such step between columns.
"""

from typing import Any

import numpy as np

from .._core.inputs import RECIPE, as_csr, as_valid, is_sparse
from .._core.operators import Kernel
from .._core.status import warn
from .._core.tracing import is_on_host
from .._neighbors import Table

_FEWEST_ROWS, _MOST_ROWS = 8, 128  # of the sample
_DROWNS = 10  # the factor by which the large columns must exceed the rest
_MOST_FETCHED = 2**26  # entries of a JAX array. A larger one is worth compiling a gather for.


def warn_of_large_column(
    data: Any, source: Kernel | Table, valid: Any, *, by_angle: bool = False
) -> None:
    """Warn if a few columns of bare features decide every comparison of two rows.

    It judges by 128 rows. It is silent for a kernel, which the caller has built on purpose,
    and in a traced or sharded call.

    Args:
        data: What the caller passed. A frame's column is named, and any other is numbered.
        source: The kernel or `Table` that was made of it.
        valid: The caller's mask, or None.
        by_angle: Whether rows are compared by their cosine, which a column's offset sways too.
    """
    features = getattr(source, "features", None)
    if isinstance(data, Kernel) or features is None or not is_on_host(source, valid):
        return
    size, mask = features.shape[0], as_valid(valid, features.shape[0])
    rows = np.arange(size) if mask is None else np.flatnonzero(np.asarray(mask))
    if len(rows) < _FEWEST_ROWS:
        return
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_ROWS), replace=False)
    sample, columns = _sample(features, rows)
    with np.errstate(all="ignore"):
        place = _large_column(np.abs(sample if by_angle else sample - np.roll(sample, 1, axis=0)))
    if place is not None:
        names = getattr(data, "column_names", getattr(data, "columns", ()))
        column = int(columns[place])
        name = list(names)[column] if len(names) == features.shape[1] else column
        warn(
            UserWarning(
                f"Column {name!r} is in far larger units than most others, which then count for "
                "almost nothing. Standardise the columns, and drop any that hold ids. If the units "
                f"are meant, pass a kernel in place of the features. {RECIPE}"
            )
        )


def _sample(features: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows in float64, less the empty columns of sparse ones; and the columns' numbers."""
    if not is_sparse(features):
        whole = isinstance(features, np.ndarray) or features.size <= _MOST_FETCHED
        sample = Table(np.asanyarray(features)).read(rows) if whole else Table(features).take(rows)
        return np.asarray(sample, np.float64), np.arange(features.shape[1])
    sample = as_csr(features)[rows]
    columns = np.unique(sample.indices)
    return sample[:, columns].toarray().astype(np.float64), columns


def _large_column(sizes: np.ndarray) -> int | None:
    """The largest of the columns that drown the rest, if any do and they are at most half of all.

    `sizes` has shape (pairs, columns): absolute differences, or for a cosine, absolute values.
    """
    low, squares = np.sort(sizes, axis=0)[len(sizes) // 4], np.mean(sizes**2, axis=0)
    order = np.argsort(-low)
    rest = np.sqrt(np.cumsum(squares[order][::-1])[::-1])  # entry m leaves out the m largest
    most = np.count_nonzero(squares) // 2
    return int(order[0]) if np.any(low[order[:most]] > _DROWNS * rest[1 : most + 1]) else None
