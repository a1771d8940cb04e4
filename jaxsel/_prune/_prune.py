"""Pruning a training set: the rows that a model has to learn from, and the labels to check.

The method is our own. Each step names the file that has its formulas and its sources.

1. Group the rows that are exact or near copies (`_examples.py`). Copies are taken for one record
   that was stored many times. So they do not vouch for each other's labels, unless they were
   evidently labelled one by one: if their labels differ, or if they are a large part of their class
   or of the pool.
2. Predict each label from the other rows (`_held_out.py`), and set aside as *suspect* those that
   are less likely than the overlap of the classes explains (`_audit.py`, `_mistakes.py`).
3. Grow the first picks by what models fitted to them have yet to learn (`_growth.py`). That is all
   of them if the classes lie far apart, and a few hundred if they overlap.
4. Draw the rest as a balanced sample, in which the labels of each region keep the proportions that
   they have in the pool, so that a model's scores stay calibrated (`_classes.py`, `_balance.py`).
5. See that each rare class has its share, and apply the constraints (`_order.py`).

Real-valued labels skip step 3, and `_values.py` has their part of steps 2 and 4.

Every row has a label. As in all selectors, `labeled` means the rows that are chosen already: here,
those that the caller has kept. Step 2 measures each label against the best other class in three
ways:

    gap       the difference of their predicted scores; it sets how well step 3 must fit the row
    lead      the difference of their probabilities over the larger one, from −1 to 1
    margin    the lead, but shrunk towards 0 where it is negative and overlap would explain that

Each label is either suspect or believed. The other two flags use the lead, and can overlap:

    suspect    margin < −0.7    picked last
    believed   not suspect      may be drawn in step 4
    unlikely   lead < 0         drawn in step 4 as often as the pool has them, unless suspect
    trusted    lead ≥ −0.6      may be grown in step 3
"""

from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Selector, staged
from .._constraints import Constraints
from .._core.compilation import reserve, stage
from .._core.inputs import Importance, OptionalProbabilities, as_switch
from .._core.records import with_fields
from .._core.results import Selection
from .._core.status import SelectionError, healthy
from .._graph import merge_copies
from .._neighbors import bind_points, compiles_ahead, points_of, seed_of
from ..extend import Operator, Picks, Pool, per_row, record
from ..kernels import Gaussian
from ._audit import Verdicts, audit
from ._balance import balanced_sample
from ._blocks import BLOCK
from ._classes import design_for_classes
from ._examples import examples_of
from ._growth import grow
from ._held_out import Predictor, given, held_out
from ._labels import Labelled, Labels, as_class_labels, as_real_labels
from ._order import final_picks
from ._values import ValueVerdicts, clipped, judge_values

_ARRAYS_BY_CLASS = 8  # that are held at once, each with a block's rows
_COPY = 1 / 3  # of the distance to the 30th neighbour, within which a row is an augmented copy


@record
class PruneInfo:
    """What the other rows say of each row's label.

    All is 0 for padding, and for rows with no content, such as a sparse matrix's empty documents.

    Attributes:
        suspect: bool, shape (n,). The labels that are likelier wrong than right, which are those
            with a margin below −0.7.
        margins: Shape (n,). Near 1 for a sure label, 0 for a tie with another class, down to −0.4
            for a label that is unlikely but which overlap explains, and on to −1 as a mistake
            grows likelier. `numpy.argsort` puts the worst first. For real values they fall as the
            error grows.
        suggested: int32, shape (n,). Each row's likeliest class, as a position in
            `numpy.unique(labels)`. For real values, that of the value nearest to the prediction.
    """

    suspect: jax.Array = per_row()
    margins: jax.Array = per_row()
    suggested: jax.Array = per_row()


def prune(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    labels: Any,
    classes: int | None = None,
    probabilities: Any = None,
    importance: Any = None,
    regression: bool = False,
    constraints: Any = None,
) -> Selection[PruneInfo]:
    """Keep the k rows of a labelled training set that teach a model most, with no tuning.

    Each label is first judged by the other rows, and suspect rows come last. Where classes overlap,
    the other unlikely labels are drawn as often as the pool has them, so a model needs no sample
    weights to give calibrated scores. Every class gets a pick if k allows, and a rare one keeps its
    share or more. Time and memory are linear in n.

    Args:
        data: Features, which get `kernels.Gaussian(features)`; or a kernel other than a `Graph`.
            Columns should be on comparable scales, so standardise a table first.
        k: How many rows to keep.
        key: Optional. It seeds the samples that are drawn.
        labeled: Rows that are kept already, as a mask or as indices. The picks add to them.
            Despite its name, it has nothing to do with `labels`.
        valid: A mask whose False rows are left out, such as padding or rows with no label.
        labels: Each row's class, shape (n,): whole numbers or strings. Real numbers with
            `regression`.
        classes: The number of classes, for labels from 0 to `classes` − 1. Without it, room is
            made for 1,024 classes of traced labels, which is slower, and more are refused.
        probabilities: Held-out predictions of your own model, to judge the labels in place of ours.
            Shape (n, classes), with a column for each of `numpy.unique(labels)`.
        importance: How much each row matters, shape (n,). It acts as class weights would in
            training. Rows with 0 come after all others but the suspect ones, even if their class
            then has no pick.
        regression: Whether `labels` are real-valued targets.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> rows = [[0], [1], [2], [3], [4], [20], [21], [22], [23], [24]]
    >>> labels = ["low", "low", "high", "low", "low", *["high"] * 5]
    >>> kept = jaxsel.prune(rows, 2, labels=labels)
    >>> sorted(kept.rows(labels)), kept.info.suspect.nonzero()[0].tolist()
    (['high', 'low'], [2])
    """
    if labels is None:
        raise SelectionError("prune needs labels=, with one for each row. Or use select.")
    if not as_switch(regression, "regression"):
        labels = as_class_labels(labels, classes)
    elif classes is None and probabilities is None:
        labels = as_real_labels(labels)
    else:
        raise SelectionError("classes and probabilities are for classes, not for regression=True.")
    options = {"key": key, "valid": valid, "labels": labels, "probabilities": probabilities}
    kept = _PRUNE(
        data, k, labeled=labeled, importance=importance, constraints=constraints, **options
    )
    # With nothing to pick, a selector does not run. The labels are to be judged all the same.
    return kept if k else with_fields(kept, info=_PRUNE(data, 1, **options).info)


@staged(
    bind_points,
    labels=Labelled(),
    probabilities=OptionalProbabilities(),
    importance=Importance(),
    constraints=Constraints(),
)
@compiles_ahead
def _prune(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    key: jax.Array | None = None,
    labels: Labels,
    probabilities: jax.Array | None,
    importance: jax.Array | None,
) -> Picks:
    shape = min(BLOCK, kernel.size), labels.classes
    reserve(_ARRAYS_BY_CLASS, shape, kernel.dtype, "prune", "Merge classes, or prune by parts.")
    points, check = points_of(kernel)[0], healthy()
    importance, key, seed, grown = _defaults(points, importance, key)
    merged = merge_copies(points, pool, importance, _COPY)
    neighbors, leaders, weights = merged.local.indices, merged.leaders, merged.weights
    del merged

    predictor: Predictor
    verdicts: Verdicts | ValueVerdicts
    if labels.values is None:
        examples = examples_of(kernel, pool, labels, leaders, key)
        if probabilities is None:
            predictor = held_out(points, examples, neighbors)
        else:
            predictor, check = given(probabilities, examples, labels.count)
        verdicts = audit(points, examples, pool, predictor)
        grown = grow(points, examples, pool, verdicts, neighbors, weights)
        design = design_for_classes(examples, pool, verdicts, importance)
    else:
        labels, distances = clipped(labels, pool)
        examples = examples_of(kernel, pool, labels, leaders, key)
        predictor = held_out(points, examples, neighbors)
        verdicts, design = judge_values(
            points, examples, pool, predictor, labels.codes, distances, neighbors, importance
        )

    sample = balanced_sample(points, examples, pool, design, grown, seed)
    believed, margins = verdicts.believed, verdicts.margins
    picks, suspect = final_picks(
        examples, pool, grown, sample.drawn, sample.keys, believed, margins, importance, slots
    )
    return Picks(picks, PruneInfo(suspect, margins, verdicts.suggested), check)


@stage(work="light")
def _defaults(
    points: jax.Array, importance: jax.Array | None, key: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The importance with a peak of 1, the key, the sample's seed, and an empty list of picks."""
    size, key = len(points), jax.random.key(0) if key is None else key
    scaled = jnp.ones(size, points.dtype) if importance is None else importance / importance.max()
    return scaled, key, seed_of(key), jnp.full(size, size, jnp.int32)


_PRUNE = Selector(_prune, Gaussian)
