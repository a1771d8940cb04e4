"""Judging each row's class by held-out scores.

1. Fit the model of `_mistakes.py` to a sample. It turns a row's scores into the chances q of its
   true class, and gives the probability w that its label y is a mistake.
2. With r the best other class, the label's *lead* is (q_y − q_r) / max(q_y, q_r), from −1 to 1.
3. Its *margin* is the lead, times 0.4 + 0.6 w if it is negative. A label is suspect if its margin
   is below −0.7, which needs both a poor lead and w > ½.

Its *gap* is the difference of the raw scores, and not of the chances. Only `_growth.py` uses that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage, top_along_rows
from .._neighbors import fill_rows
from ..extend import Pool
from ._blocks import BLOCK, RowList
from ._examples import SAMPLE, Examples
from ._held_out import Predictor
from ._mistakes import Mistakes, fit_mistakes
from ._ridge import gaps_of

SUSPECT = -0.7  # the margin below which a label is suspect
UNLIKELY = -0.4  # the lowest margin of a label that is surely no mistake
_RIVALS = 3  # other classes whose chances are kept for each row
_SAMPLE_ENTRIES = 2**22  # rows times classes, in step 1


class Verdicts(NamedTuple):
    """What the other rows say of each row's label. All is zero for a row that is not active."""

    believed: jax.Array  # a mask of the active rows whose labels are not suspect
    margins: jax.Array  # of step 3
    leads: jax.Array  # of step 2
    suggested: jax.Array  # the class with the highest score
    gaps: jax.Array  # the label's score, less that of the best other class
    doubts: jax.Array  # √(1 − Σ q²), the standard deviation of the one-hot true class
    rivals: jax.Array  # the likeliest other classes, shape (n, 3)
    rival_chances: jax.Array  # their q


class _Start(NamedTuple):
    """The rows that step 1 reads, and arrays of zeros for the results."""

    sample: RowList
    counts: jax.Array  # of each class in the pool, shape (classes,)
    scores: jax.Array  # shape (the sample's largest size, classes)
    verdicts: Verdicts


def audit(points: jax.Array, examples: Examples, pool: Pool, predictor: Predictor) -> Verdicts:
    """Judge every active row. Both passes over the rows share the program `_scored`."""
    start, length = _start(examples, pool), min(BLOCK, len(points))

    def sampled(number: jax.Array, sample: RowList) -> tuple[jax.Array, jax.Array]:
        block = _scored(number, sample, points, examples, predictor)
        return block.places, block.scores

    def judged(number: jax.Array, model: Mistakes) -> tuple[jax.Array, Verdicts]:
        block = _scored(number, examples.shuffled, points, examples, predictor)
        return block.rows, _verdicts(block.scores, block.codes, model)

    scores = fill_rows(sampled, len(start.scores) // length, start.scores, start.sample, title=None)
    model = _fit(scores, start.sample, examples.codes, start.counts)
    return fill_rows(judged, -(-len(points) // length), start.verdicts, model, title="Labels")


@stage(work="light")
def _start(examples: Examples, pool: Pool) -> _Start:
    """In step 1, a record that is stored many times counts once."""
    size, groups, dtype = len(pool.valid), examples.groups, examples.values.dtype
    counted = pool.active & (groups.independent | (groups.leaders == jnp.arange(size)))
    length = min(BLOCK, size)
    blocks = -(-min(size, SAMPLE, _SAMPLE_ENTRIES // examples.classes + 1) // length)
    reals, rivals = jnp.zeros(size, dtype), jnp.zeros((size, _RIVALS), jnp.int32)
    blank = Verdicts(
        believed=jnp.zeros(size, bool),
        margins=reals,
        leads=reals,
        suggested=jnp.zeros(size, jnp.int32),
        gaps=reals,
        doubts=reals,
        rivals=rivals,
        rival_chances=rivals.astype(dtype),
    )
    scores = jnp.zeros((blocks * length, examples.classes), dtype)
    return _Start(examples.shuffled.within(counted), examples.class_sizes(counted), scores, blank)


class _Block(NamedTuple):
    """One block of a list of rows."""

    places: jax.Array  # in the list
    rows: jax.Array  # n past the end of the list
    codes: jax.Array  # their labels
    scores: jax.Array  # their held-out scores, shape (rows, classes)


@stage()
def _scored(
    number: jax.Array, listed: RowList, points: jax.Array, examples: Examples, predictor: Predictor
) -> _Block:
    length = min(BLOCK, len(points))
    places, rows = number * length + jnp.arange(length), listed.block(number, length)
    return _Block(places, rows, examples.codes[rows], predictor(points, examples, rows))


@stage()
def _fit(scores: jax.Array, sample: RowList, codes: jax.Array, counts: jax.Array) -> Mistakes:
    """Step 1, from the `scores` of the first rows of the `sample`."""
    rows = sample.block(0, len(scores))
    return fit_mistakes(scores, codes[rows], rows < len(codes), counts)


@stage()
def _verdicts(scores: jax.Array, codes: jax.Array, model: Mistakes) -> Verdicts:
    """Steps 2 and 3, for a block of rows."""
    chances, is_own = model.chances(scores), codes[:, None] == jnp.arange(scores.shape[1])
    own = jnp.sum(is_own * chances, axis=1)
    rival_chances, rivals = top_along_rows(jnp.where(is_own, -1, chances), _RIVALS)
    leads = (own - rival_chances[:, 0]) / jnp.maximum(own, rival_chances[:, 0])
    margins = leads * jnp.where(
        leads < 0, -UNLIKELY + (1 + UNLIKELY) * model.wrong(chances, codes), 1
    )
    return Verdicts(
        believed=margins >= SUSPECT,
        margins=margins,
        leads=leads,
        suggested=jnp.where(leads < 0, rivals[:, 0], codes),
        gaps=gaps_of(scores, codes),
        doubts=jnp.sqrt(jnp.maximum(1 - jnp.sum(chances**2, axis=1), 0)),
        rivals=rivals,
        rival_chances=rival_chances,
    )
