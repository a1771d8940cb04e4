"""How unsure a model is of each item."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from numpy.typing import ArrayLike

from .._calls import Adapter
from .._core.compilation import compiled
from .._core.inputs import Probabilities, Rows, as_matrix, as_switch, as_valid, naming_gaps
from .._core.status import Diagnosis, reported


@dataclass(frozen=True, kw_only=True)
class _Sigmoids(Probabilities):
    """The probability of each of several labels that do not exclude one another."""

    at_most: float | None = 1

    def as_table(self, value: Any) -> Any:
        return as_matrix(value, "probabilities")

    def _holds(self, value: Any, valid: Any) -> Any:
        return self._in_range(value).all()

    def _allowed(self) -> str:
        return "in [0, 1]. For logits, apply jax.nn.sigmoid"


def margin_importance(
    probabilities: ArrayLike, *, valid: ArrayLike | None = None, multilabel: bool = False
) -> jax.Array:
    """1 − (p₁ − p₂) for each row's two largest probabilities, shape (n,).

    It is 1 where the two likeliest classes tie, and 0 where the model is certain.

    Args:
        probabilities: A model's predictions, shape (n, classes).
        valid: A mask whose False rows are padding. They get 0.
        multilabel: Whether each column is the probability of a label of its own, as from a
            sigmoid. Each label is then a choice of two, and the result is their sum.

    >>> margin_importance([[0.5, 0.5, 0], [0.75, 0.25, 0], [1, 0, 0]]).tolist()
    [1.0, 0.5, 0.0]
    """
    return _importance(_margin, probabilities, valid, multilabel)


def entropy_importance(
    probabilities: ArrayLike, *, valid: ArrayLike | None = None, multilabel: bool = False
) -> jax.Array:
    """The entropy −Σ_c p_c log p_c of each row's probabilities, in nats, shape (n,).

    The arguments are those of `margin_importance`.

    >>> [f"{entropy:.2f}" for entropy in entropy_importance([[0.5, 0.5], [1, 0]])]
    ['0.69', '0.00']
    """
    return _importance(entropy, probabilities, valid, multilabel)


def entropy(probabilities: jax.Array) -> jax.Array:
    """−Σ_c p_c log p_c along the last axis, in nats."""
    return entr(probabilities).sum(axis=-1)


def _margin(probabilities: jax.Array) -> jax.Array:
    """1 − (p₁ − p₂), for the two largest probabilities along the last axis."""
    first, second = jnp.unstack(jax.lax.top_k(probabilities, 2)[0], axis=-1)
    return 1 - first + second


def _importance(
    measure: Callable[[jax.Array], jax.Array], probabilities: Any, valid: Any, multilabel: bool
) -> jax.Array:
    """`measure` of each valid row of the caller's probabilities, shape (n,)."""
    kind = _Sigmoids() if as_switch(multilabel, "multilabel") else Probabilities()
    table = kind.as_table(probabilities)
    mask = as_valid(valid, len(table))
    mask = np.ones(len(table), bool) if mask is None else mask
    adapter = Adapter(len(table), (table, mask), cost=1)
    importance, diagnosis = _measure(measure, kind, *adapter.pad((table, mask)))
    with naming_gaps({"probabilities": probabilities}, mask):
        return reported(adapter.restore(importance), diagnosis)


@compiled("measure", "kind", quick=True)
def _measure(
    measure: Callable[[jax.Array], jax.Array],
    kind: Probabilities,
    probabilities: jax.Array,
    valid: jax.Array,
) -> tuple[jax.Array, Diagnosis]:
    rows = Rows(len(valid), valid, probabilities.dtype)
    probabilities, diagnosis = kind.validate(probabilities, "probabilities", rows)
    if isinstance(kind, _Sigmoids):
        importance = measure(jnp.stack([1 - probabilities, probabilities], axis=-1)).sum(axis=1)
    else:
        importance = measure(probabilities)
    return diagnosis.blank(valid * jnp.maximum(importance, 0)), diagnosis
