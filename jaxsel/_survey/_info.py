"""`SurveyInfo`: what a survey records of itself, and the columns in which users save that."""

import jax
import jax.numpy as jnp
import numpy as np

from .._core.numerics import bits_at, safe_divisor
from .._core.records import per_pick, per_row, record
from .._core.tracing import is_traced, namespace
from ._cells import Array

# Users keep these in their files, so neither the names nor their meanings may ever change.
# A sheet of version 1 has the required columns. Version 2 adds the optional ones.
REQUIRED_COLUMNS = ("survey_weight", "survey_position", "survey_sample_size")
OPTIONAL_COLUMNS = ("survey_id", "survey_pool")

_BITS = 24  # in an id or a fingerprint, so that float32 and spreadsheets hold it exactly
_GOLDEN = 0x9E3779B1  # 2³² / φ, whose multiples modulo 2³² are spread evenly
_CLEARLY = 1.0003  # a ratio of squared distances that is neither rounding nor a likely tie
_FLIPPED_BITS = 2  # how many bits of a fingerprint another machine's rounding may change


@record
class SurveyInfo:
    """How a survey was drawn.

    Attributes:
        inclusion: Each row's probability of being drawn, shape (n,). It is positive for every
            candidate, and sums to k.
        weight: How many rows each pick stands for, 1 / inclusion, shape (k,).
        position: Each pick's place from 0 to k − 1, in an order in which neighbours were drawn
            from alike rows, shape (k,).
        id: A number made from the key, by which `estimate` knows a survey that is passed twice.
        pool: A fingerprint of the candidates, by which `estimate` tells different pools apart.
    """

    inclusion: jax.Array = per_row()
    weight: jax.Array = per_pick()
    position: jax.Array = per_pick()
    id: jax.Array
    pool: jax.Array

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Columns to save beside the picks. `estimate` takes any table that has them.

        They are `survey_weight`, `survey_position`, `survey_sample_size`, which is k, `survey_id`
        and `survey_pool`.
        """
        return {name: np.array(column) for name, column in columns_of_info(self).items()}


def columns_of_info(info: SurveyInfo) -> dict[str, Array]:
    """`info.columns`, also for a traced record."""
    xp = jnp if is_traced(info) else np
    k = info.position.shape[-1]
    position = xp.asarray(info.position)
    columns: list[Array] = [info.weight, position, np.full(position.shape, k, np.int32)]
    columns += [xp.repeat(xp.asarray(x)[..., None], k, axis=-1) for x in (info.id, info.pool)]
    return dict(zip(REQUIRED_COLUMNS + OPTIONAL_COLUMNS, columns, strict=True))


def id_of(key: jax.Array) -> jax.Array:
    """A survey's id: 24 random bits from its key. Two keys share one with probability 2⁻²⁴."""
    return (bits_at(key, jnp.zeros((), jnp.int32))[0] >> (32 - _BITS)).astype(jnp.int32)


def fingerprint_of(points: jax.Array, candidates: jax.Array) -> jax.Array:
    """A pool's fingerprint: a hash of its size, with a bit flipped for some of 24 triples of rows.

    The bit says whether the triple's first row is nearer to its second than to its third. Unlike a
    hash of the features, that survives padding, rounding, a change of units and a rotation.
    """
    ranks = jnp.cumsum(candidates, dtype=jnp.int32)
    count = ranks[-1].astype(jnp.uint32)
    numbers = jnp.arange(1, 3 * _BITS + 1, dtype=jnp.uint32)
    wanted = (numbers**2 * np.uint32(_GOLDEN) >> 1) % safe_divisor(count)
    rows = jnp.searchsorted(ranks, wanted.astype(jnp.int32) + 1)
    first, *others = points[rows].reshape(3, _BITS, -1)
    second, third = (jnp.sum((x - first) ** 2, axis=1) for x in others)
    bits = jnp.sum((_CLEARLY * second < third) << jnp.arange(_BITS), dtype=jnp.int32)
    return bits ^ (count * np.uint32(_GOLDEN) >> (32 - _BITS)).astype(jnp.int32)


def is_one_pool(first: Array, second: Array) -> Array:
    """Whether two fingerprints agree. Those of unrelated pools do once in 50,000 times."""
    differences = first.astype(np.int32) ^ second.astype(np.int32)
    return namespace(differences).bitwise_count(differences) <= _FLIPPED_BITS
