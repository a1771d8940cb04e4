"""Telling a wrong label from one that is only unlikely.

Where classes overlap, the chance of a label fades as a row moves away from its class. Mistakes do
not fade: they put a floor under that chance everywhere. With held-out class scores s(x), the model
is

    q_c(x) ∝ (max(s_c(x), 0) + ε)^a       the chance that the true class is c
    p(y | x) = Σ_c q_c(x) T_yc            the chance that the label is y

For y ≠ c, T_yc = u + v_yc is the chance of writing y for c. The floor u is common to all classes,
and v is for pairs of classes that are confused. T_cc is what is left of 1.

1. Fit a, u and v by expectation maximisation, with one Newton step on a in each round.
2. A label is wrong with probability Σ_{c ≠ y} q_c T_yc / p(y | x).

Overlap can look like a floor, and a right label costs more to lose than a wrong one to keep. So
step 2 gives the benefit of the doubt to the labels of classes that overlap, to those of rare
classes, and to all labels if the scores predict few of them. In the other direction, it assumes a
few more mistakes than were found, so that a lone gross error in a clean set is caught.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor

_OFFSET = 0.02  # ε, which is about the noise in a score
_USUAL_EXPONENT = 3  # a starts here, and has a normal prior with this mean and a variance of 1
_LEAST_EXPONENT = 0.1  # so that scores that predict nothing still keep their order
_ROUNDS = 12
_FIRST_FLOOR = 0.1  # u and v start at this, over the number of classes
_LEAST_KEPT = 0.01  # T_cc is at least this
_PAIRED_CLASSES = 1024  # only the first so many classes have a v, which bounds its memory
_CHANCE_ROWS = 2  # so many mistakes between two classes are put down to chance, and make no v
# In step 2, this share of mistakes is assumed beside those found. It catches a few gross errors in
# a clean set, which are too few to raise the floor.
_ASSUMED_MISTAKES = 0.06
_OVERLAP_WEIGHT = 3  # times O_yc O_cy, it is added to the chance that y is right among rows of c
_RARE = 0.2  # of the mean size of a class. Below that, the chance of a mistake falls with the size.
_LEAST_SKILL = 0.4  # below this skill, the chance of a mistake falls with the skill


class Mistakes(NamedTuple):
    """The fitted model. `pairs` and `overlaps` are square, with a side of at most 1,024."""

    exponent: jax.Array  # a
    floor: jax.Array  # u
    pairs: jax.Array  # v
    overlaps: jax.Array  # O_yc O_cy, where O_yc is the mean of q_c over the true class y
    sizes: jax.Array  # of each class, over their mean; 0 for a column that no row has
    skill: jax.Array  # the share of labels predicted rightly, rescaled so that 1 / classes is 0

    def chances(self, scores: jax.Array) -> jax.Array:
        """q, from scores of shape (rows, classes)."""
        logits = self.exponent * _log_scores(scores)
        return jax.nn.softmax(jnp.where(self.sizes > 0, logits, jnp.finfo(logits.dtype).min))

    def wrong(self, chances: jax.Array, codes: jax.Array) -> jax.Array:
        """Step 2: the probability that each row's label is a mistake, shape (rows,)."""
        assumed = _ASSUMED_MISTAKES / safe_divisor(jnp.sum(self.sizes > 0, dtype=chances.dtype))
        own, others = _split(chances, codes)
        mistaken = jnp.sum(others * (self._floors(codes) + assumed), axis=1)
        overlapping = jnp.sum(others * _entries(self.overlaps, codes, len(self.sizes)), axis=1)
        right = own * self._kept()[codes] + _OVERLAP_WEIGHT * overlapping
        discount = jnp.minimum(self.sizes[codes] / _RARE, 1) * jnp.clip(
            self.skill / _LEAST_SKILL, 0, 1
        )
        return discount * mistaken / safe_divisor(mistaken + right)

    def _floors(self, codes: jax.Array) -> jax.Array:
        """u + v_yc for each row's label y and every class c, shape (rows, classes)."""
        return self.floor + _entries(self.pairs, codes, len(self.sizes))

    def _kept(self) -> jax.Array:
        """T_cc, shape (classes,)."""
        confused = jnp.pad(self.pairs.sum(axis=0), (0, len(self.sizes) - len(self.pairs)))
        others = jnp.sum(self.sizes > 0, dtype=confused.dtype) - 1
        return jnp.maximum(1 - self.floor * others - confused, _LEAST_KEPT)


def fit_mistakes(
    scores: jax.Array, codes: jax.Array, used: jax.Array, counts: jax.Array
) -> Mistakes:
    """Step 1, on the `used` rows of a sample. `counts` has the size of each class in the pool."""
    dtype, width = scores.dtype, min(len(counts), _PAIRED_CLASSES)
    known, logs, used = counts > 0, _log_scores(scores), used[:, None].astype(dtype)
    classes, is_own = known.sum(dtype=dtype), codes[:, None] == jnp.arange(len(counts))

    def improve(_: jax.Array, model: Mistakes) -> Mistakes:
        chances = model.chances(scores)
        joint = chances * jnp.where(is_own, model._kept(), model._floors(codes))
        truths = used * joint / safe_divisor(joint.sum(axis=1, keepdims=True))
        # Each row's chance of being a mistake is shared out between u and v.
        mistaken = jnp.where(is_own, 0, truths)
        common = mistaken * model.floor / model._floors(codes)
        floor = (common.sum() + 1) / (used.sum() + 2) / jnp.maximum(classes - 1, 1)
        confused = jax.ops.segment_sum((mistaken - common)[:, :width], codes, width)
        pairs = jnp.maximum(confused - _CHANCE_ROWS, 0) / truths[:, :width].sum(axis=0).clip(1)

        centered = logs - jnp.sum(chances * logs, axis=1, keepdims=True)
        slope = jnp.sum(truths * centered) + _USUAL_EXPONENT - model.exponent
        step = jnp.clip(slope / (jnp.sum(used * chances * centered**2) + 1), -1, 1)
        exponent = jnp.maximum(model.exponent + step, _LEAST_EXPONENT)
        return model._replace(exponent=exponent, floor=floor, pairs=pairs)

    floor = _FIRST_FLOOR / safe_divisor(classes)
    pairs = floor * (known[:width] & known[:width, None] & ~jnp.eye(width, dtype=bool))
    sizes = counts.astype(dtype) * classes / safe_divisor(counts.sum(dtype=dtype))
    own, others = _split(scores, codes)
    accuracy = used[:, 0] @ (own > others.max(axis=1)) / safe_divisor(used.sum())
    skill = (classes * accuracy - 1) / jnp.maximum(classes - 1, 1)
    start = Mistakes(jnp.array(_USUAL_EXPONENT, dtype), floor, pairs, 0 * pairs, sizes, skill)
    model = jax.lax.fori_loop(0, _ROUNDS, improve, start)
    chances = used * model.chances(scores)[:, :width]
    shared = chances.T @ chances / safe_divisor(chances.sum(axis=0))
    return model._replace(overlaps=shared * shared.T)


def _log_scores(scores: jax.Array) -> jax.Array:
    return jnp.log(jnp.maximum(scores, 0) + _OFFSET)


def _split(chances: jax.Array, codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's entry for its own label, and the row with that entry set to 0."""
    is_own = codes[:, None] == jnp.arange(chances.shape[1])
    return jnp.sum(is_own * chances, axis=1), ~is_own * chances


def _entries(table: jax.Array, codes: jax.Array, classes: int) -> jax.Array:
    """The row of a table of pairs for each label, shape (rows, classes), and 0 beyond the table."""
    found = table.at[codes].get(mode="fill", fill_value=0)
    return jnp.pad(found, ((0, 0), (0, classes - len(table))))
