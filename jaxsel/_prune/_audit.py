"""Judging each row's class by held-out scores.

1. Fit the model of `_mistakes.py` to a sample. It turns a row's scores into the chances q of its
   true class, and gives the probability w that its label y is a mistake.
2. With r the best other class, the label's lead is (q_y − q_r) / max(q_y, q_r), from −1 to 1.
3. Its margin is that lead, times 0.4 + 0.6 w if it is negative. A label is suspect if its margin is
   below −0.7, which needs both a poor lead and w > ½.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._constraints import as_mask
from .._core.compilation import compiled, stage, top_along_rows
from .._neighbors import repeat
from ._blocks import BLOCK, RowList
from ._examples import SAMPLE, Examples
from ._held_out import Predictor
from ._mistakes import Mistakes, fit_mistakes
from ._ridge import gaps_of

SUSPECT = -0.7  # the margin below which a label is suspect
UNLIKELY = -0.4  # the lowest margin of a label that is surely no mistake
_RIVALS = 3  # other classes whose chances are kept for each row
_SAMPLE_ENTRIES = 2**22  # rows times classes, in step 1
_ROWS_PER_SLICE = 2**16  # judged between two updates of the progress bar


class Verdicts(NamedTuple):
    """What the other rows say of each row's label. All is zero for a row that is not active."""

    margins: jax.Array
    leads: jax.Array
    suggested: jax.Array  # the class with the highest score
    gaps: jax.Array  # the label's score, less that of the best other class
    doubts: jax.Array  # √(1 − Σ q²), the standard deviation of the one-hot true class
    rivals: jax.Array  # the likeliest other classes, shape (n, 3)
    rival_chances: jax.Array  # their q


class _Progress(NamedTuple):
    verdicts: Verdicts
    left: jax.Array  # how many rows are still to be judged


def audit(points: jax.Array, examples: Examples, predictor: Predictor) -> Verdicts:
    """Judge every active row."""
    model, start = _fit(points, examples, predictor)
    arguments = points, examples, predictor, model
    return repeat(_judge, lambda state: state.left, start, *arguments, title="Labels").verdicts


@stage()
def _fit(points: jax.Array, examples: Examples, predictor: Predictor) -> tuple[Mistakes, _Progress]:
    """Step 1, in which a record that is stored many times counts once."""
    size, groups, codes = len(points), examples.groups, examples.codes
    active = as_mask(examples.shuffled.block(0, size), size)
    counted = active & (groups.independent | (groups.leaders == jnp.arange(size)))
    length = min(BLOCK, size)
    blocks = -(-min(size, SAMPLE, _SAMPLE_ENTRIES // examples.classes + 1) // length)
    rows = examples.shuffled.within(counted).block(0, blocks * length)
    scores = jax.lax.map(lambda x: predictor(points, examples, x), rows.reshape(blocks, length))
    counts = examples.class_sizes(counted)
    model = fit_mistakes(scores.reshape(len(rows), -1), codes[rows], rows < size, counts)
    shapes = jax.eval_shape(_verdicts, rows, points, examples, predictor, model)
    blank = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), shapes)
    return model, _Progress(blank, examples.shuffled.stop)


@compiled(quick=True)
def _judge(
    state: _Progress, points: jax.Array, examples: Examples, predictor: Predictor, model: Mistakes
) -> _Progress:
    left = jnp.maximum(state.left - _ROWS_PER_SLICE, 0)
    listed = RowList(examples.shuffled.order, start=left, stop=state.left)
    found = listed.fill(lambda x: _verdicts(x, points, examples, predictor, model), state.verdicts)
    return _Progress(found, left)


def _verdicts(
    rows: jax.Array, points: jax.Array, examples: Examples, predictor: Predictor, model: Mistakes
) -> Verdicts:
    """Steps 2 and 3, for a block of rows."""
    codes, scores = examples.codes[rows], predictor(points, examples, rows)
    chances, is_own = model.chances(scores), examples.one_hot(codes)
    own = jnp.sum(is_own * chances, axis=1)
    rival_chances, rivals = top_along_rows(chances - is_own * (chances + 1), _RIVALS)
    leads = (own - rival_chances[:, 0]) / jnp.maximum(own, rival_chances[:, 0])
    margins = leads * jnp.where(
        leads < 0, -UNLIKELY + (1 + UNLIKELY) * model.wrong(chances, codes), 1
    )
    suggested = jnp.where(leads < 0, rivals[:, 0], codes)
    doubts = jnp.sqrt(jnp.maximum(1 - jnp.sum(chances**2, axis=1), 0))
    gaps = gaps_of(scores, codes)
    return Verdicts(margins, leads, suggested, gaps, doubts, rivals, rival_chances)
