"""Figures of what was chosen. A selection may also be an array of indices."""

from typing import Any

import numpy as np
import scipy.sparse.linalg

from .._core.inputs import as_classes, as_count, as_matrix, as_real
from .._core.results import Selection
from .._core.status import SelectionError
from .._explain import Explanation
from ._axes import axes, named

_MOST_IN_LEGEND = 10


def projection(features: Any, selection: Any, *, labels: Any = None, ax: Any = None) -> Any:
    """The items on their first two principal components, with the chosen ones ringed.

    Args:
        features: Dense or SciPy sparse. Two columns, as from UMAP, are drawn as they are.
        selection: What to ring.
        labels: A class for each item, to colour it by.
        ax: The axes to draw on.
    """
    points, ax = _plane(features), axes(ax, (4.6, 4.2))
    size = min(20, max(2, 8000 / len(points)))
    if labels is None:
        ax.scatter(*points.T, s=size, color="0.7", lw=0)
    else:
        codes, classes = _classes(labels, len(points))
        for code, name in enumerate(classes):
            ax.scatter(*points[codes == code].T, s=size, alpha=0.6, lw=0, label=_as_text(name))
        if len(classes) <= _MOST_IN_LEGEND:
            ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
    ax.scatter(*points[_rows(selection, len(points))].T, s=60, fc="none", ec="black", lw=1.3)
    ax.set(xticks=[], yticks=[], aspect="equal", adjustable="datalim")
    return ax


def image_grid(images: Any, selection: Any, *, columns: int = 10, ax: Any = None) -> Any:
    """The chosen images, row by row, best first.

    Args:
        images: The whole pool, of shape (n, height, width) or (n, height, width, 3 or 4).
        selection: Which to show.
        columns: How many go in a row.
        ax: The axes to draw on.
    """
    images = np.asarray(images)
    if images.ndim < 3 or images.shape[3:] not in [(), (1,), (3,), (4,)]:
        raise SelectionError(
            "images must have shape (n, height, width), with or without a last axis of colours, "
            f"not {images.shape}. For flat rows, use reshape(len(X), height, width)."
        )
    tiles = as_real(images[_rows(selection, len(images))], "images")
    if len(tiles) == 0:
        raise SelectionError("The selection is empty, so there are no images to show.")
    tiles = np.reshape(tiles, (*tiles.shape[:3], -1))
    tiles = (tiles - tiles.min()) / (np.ptp(tiles) or 1)
    columns = min(as_count(columns, "columns", minimum=1), len(tiles))
    margins = (0, -len(tiles) % columns), (0, 1), (0, 1), (0, 0)
    tiles = np.pad(tiles, margins, constant_values=1)
    sheet = np.vstack([np.hstack(row) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])
    ax = axes(ax, (5.5, 0.4 + 5.5 * min(sheet.shape[0] / sheet.shape[1], 1)))
    ax.imshow(sheet[:-1, :-1], cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax


def class_balance(labels: Any, selections: Any, *, ax: Any = None) -> Any:
    """Each class's share of the pool, beside its share of what was chosen.

    Args:
        labels: A class for each item.
        selections: A selection, a stack of them such as a run's batches, or a dict of several.
        ax: The axes to draw on.
    """
    codes, classes = _classes(labels, len(labels))
    groups = {name: codes[_rows(x, len(codes))] for name, x in named(selections, "chosen").items()}
    ax, width = axes(ax), 0.8 / (len(groups) + 1)
    for place, (name, group) in enumerate([("pool", codes), *groups.items()]):
        group = group[group >= 0]
        shares = np.bincount(group, minlength=len(classes)) / max(len(group), 1)
        centers = np.arange(len(classes)) - 0.4 + (place + 0.5) * width
        ax.bar(centers, shares, width, label=name, color=f"C{place - 1}" if place else "0.7")
    ax.set_xticks(range(len(classes)), list(map(_as_text, classes)))
    ax.set(xlabel="class", ylabel="share")
    ax.legend(frameon=False)
    return ax


def explanation(explained: Explanation, *, ax: Any = None) -> Any:
    """How well the picks cover the rows, pick by pick.

    A line shows the rows' mean distance to their nearest pick, as picks are added. Bars show how
    many rows each pick stands for.

    Args:
        explained: The result of `jaxsel.explain`.
        ax: The axes to draw on.
    """
    if not isinstance(explained, Explanation) or explained.counts.ndim != 1:
        raise SelectionError("Expected one result of jaxsel.explain.")
    counts = np.trim_zeros(np.asarray(explained.counts), "b")
    ax, edges = axes(ax), np.arange(len(counts) + 1) + 0.5
    ax.plot(edges[1:] - 0.5, np.asarray(explained.curve)[: len(counts)])
    ax.set(xlabel="pick", ylabel="mean distance to the nearest pick")
    ax.xaxis.get_major_locator().set_params(integer=True)
    bars = ax.twinx()
    bars.stairs(counts, edges, fill=True, color="0.6", alpha=0.4)
    bars.set(ylabel="rows that it stands for", ylim=(0, 2 * counts.max()))
    return ax


def _rows(selection: Any, size: int) -> np.ndarray:
    """The chosen rows as a flat array, from a `Selection`, a mask or indices.

    An index equal to `size` marks an empty slot, and is left out.
    """
    if isinstance(selection, Selection) and selection._size != size:
        raise SelectionError(f"The selection is from {selection._size} rows, but there are {size}.")
    rows = np.ravel(selection.indices if isinstance(selection, Selection) else selection)
    if rows.dtype == bool and rows.shape == (size,):
        return np.flatnonzero(rows)
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() > size):
        raise SelectionError(f"Expected a Selection, or integer indices from 0 to {size - 1}.")
    return rows[rows < size].astype(int)


def _as_text(name: Any) -> str:
    """A class's name, which matplotlib must not read as a formula."""
    return str(name).replace("$", r"\$")


def _classes(labels: Any, size: int) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each item's position among the sorted classes, negative if it has none; and those classes."""
    codes, classes = as_classes(labels, None)
    if len(codes) != size:
        raise SelectionError(f"There are {len(codes)} labels for {size} items.")
    return np.asarray(codes), classes


def _plane(features: Any) -> np.ndarray:
    """Each item's first two principal components, shape (n, 2). Up to two columns stay as they are.

    Rows with NaN or infinity, such as padding, take no part, and are not drawn.
    """
    if scipy.sparse.issparse(features) and features.shape[1] > 2:
        rows = scipy.sparse.csr_array(features, dtype=float)
        finite = np.isfinite(rows.sum(axis=1))
        project = _sparse_components
    else:
        rows = features.toarray() if scipy.sparse.issparse(features) else features
        rows = np.asarray(as_matrix(rows, "features"), float)
        finite = np.isfinite(rows).all(axis=1)
        project = _dense_components
    points = np.full((len(finite), 2), np.nan)
    if finite.any():
        components = project(rows[finite])
        points[finite] = np.pad(components, ((0, 0), (0, 2 - components.shape[1])))
    return points


def _dense_components(rows: Any) -> np.ndarray:
    """The first two principal components of finite rows; or the rows, if they are no wider."""
    if rows.shape[1] <= 2:
        return rows
    centered = rows - rows.mean(axis=0)
    return centered @ np.linalg.svd(centered, full_matrices=False)[2][:2].T


def _sparse_components(rows: Any) -> np.ndarray:
    """`_dense_components` for sparse rows, which are centred without being made dense."""
    if rows.shape[0] <= 2:
        return _dense_components(rows.toarray())
    as_operator = scipy.sparse.linalg.aslinearoperator
    mean = as_operator(np.ones((rows.shape[0], 1))) @ as_operator(rows.mean(axis=0)[None])
    start = np.random.default_rng(0).normal(size=min(rows.shape))
    left, singular, _ = scipy.sparse.linalg.svds(as_operator(rows) - mean, 2, v0=start)
    return (left * singular)[:, np.argsort(-singular)]
