"""The rows of a training set that a model has to learn from, and the labels to check."""

from dataclasses import replace
from typing import Any

import jax

from .._calls import Selector, staged
from .._constraints import Constraints
from .._core.compilation import reserve
from .._core.results import Selection
from .._neighbors import bind_points, nearest, points_of
from ..extend import Operator, Picks, Pool, per_row, record
from ..kernels import Gaussian
from ._audit import audit
from ._blocks import BLOCK
from ._examples import examples_of
from ._growth import grow
from ._labels import Classes, Labels, as_labels
from ._votes import NEIGHBORS

_ARRAYS_BY_CLASS = 8  # that are held at once, each with a block's rows


@record
class PruneInfo:
    """What the other rows say of each row's label.

    Attributes:
        suspect: bool, shape (n,). The labels that the other rows contradict.
        margins: Shape (n,). The score of a row's label less that of the best other class, over the
            larger of the two. It is near 1 for a sure label, and near −1 for one with no support.
            It is 0 for padding and for empty rows. `numpy.argsort` puts the worst first.
    """

    suspect: jax.Array = per_row()
    margins: jax.Array = per_row()


def prune(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    labels: Any,
    classes: int | None = None,
    constraints: Any = None,
) -> Selection[PruneInfo]:
    """Keep the k rows of a labelled training set that teach a classifier most, with no tuning.

    Each label is first judged by the other rows. Picks are then added in rounds, by what three
    models fitted to the earlier picks have yet to learn: a vote of the nearest picks, kernel ridge
    regression and logistic regression. Every class gets a pick if k allows, and suspect rows come
    last. Time and memory are linear in n.

    Args:
        data: Features, which get `kernels.Gaussian(features)`; or a kernel other than a `Graph`.
            Columns should be on comparable scales, so standardise a table first.
        k: How many rows to keep.
        key: Optional. It seeds the samples that are drawn from a pool of over 512 rows, or of over
            32 for each pick.
        labeled: Rows that are kept already, as a mask or as indices. The picks add to them.
        valid: A mask whose False rows are padding. They need no label.
        labels: Each row's class, shape (n,): whole numbers or strings.
        classes: The number of classes, for labels from 0 to `classes` − 1. Without it, traced
            labels take as long as 1,024 classes would, and may have no more.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> rows = [[0], [1], [2], [3], [4], [20], [21], [22], [23], [24]]
    >>> labels = ["low", "low", "high", "low", "low", *["high"] * 5]
    >>> kept = jaxsel.prune(rows, 2, labels=labels)
    >>> sorted(kept.rows(labels)), kept.info.suspect.nonzero()[0].tolist()
    (['high', 'low'], [2])
    """
    options = {"key": key, "valid": valid, "labels": as_labels(labels, classes)}
    kept = _PRUNE(data, k, labeled=labeled, constraints=constraints, **options)
    # With nothing to pick, a selector does not run. The labels are to be judged all the same.
    return kept if k else replace(kept, info=_PRUNE(data, 1, **options).info)


@staged(bind_points, labels=Classes(), constraints=Constraints())
def _prune(kernel: Operator, pool: Pool, k: int, *, key: Any = None, labels: Labels) -> Picks:
    shape = min(BLOCK, kernel.size), labels.classes
    reserve(_ARRAYS_BY_CLASS, shape, kernel.dtype, "prune", "Merge classes, or prune by parts.")
    active = pool.active
    points = points_of(kernel)[0]
    examples = examples_of(kernel, points, pool, labels, jax.random.key(0) if key is None else key)
    neighbors = nearest(points, points, NEIGHBORS, active, active).indices
    judged = audit(points, examples, pool, neighbors)
    picks = grow(points, examples, pool, judged, neighbors, k)
    return Picks(picks, PruneInfo(judged.suspect, judged.verdicts.margins))


_PRUNE = Selector(_prune, Gaussian)
