"""Soft clusters: a unit vector for each row, alike for rows that neighbours bind together.

With d the squared distances:

1. Take 256 landmarks, evenly over the pool. Row i's scale s_i is the harmonic mean, over the
   landmarks l, of d_il + the d to its 30th neighbour. Far rows hardly count in that mean, so a
   tight region has a small scale, and no wild row widens another's.
2. Start from the 64 principal components of the kernel exp(−d_il / √(s_i s_l)), half whitened. This
   is the local scaling of Zelnik-Manor and Perona (2004), in Nyström's approximation.
3. Link each row to its 10 nearest, with shares that fall as 1 / rank. Hubs, the rows that are near
   everything, are marked down first.
4. Average along the links, for about as far as a pick serves. That leaves what varies between
   clusters, and wipes out what varies within them.
5. Centre the result, and scale its rows to unit length.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import stage, top_along_rows
from .._core.inputs import Pool
from .._core.numerics import in_blocks, safe_divisor, unit_rows
from .._core.operators import Stored, standardized
from .._graph import CROWD, at_least_typical
from .._neighbors import Neighbors, repeat, spread
from .._optim import eigenpairs
from . import _constants as C

_NULL = 1e-3  # a singular value below this share of the largest may be rounding

# `measure(data, rows, others)`: the squared distances between two lists of rows.
Measure = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


class Landmarks(NamedTuple):
    """The landmarks of step 1, and what `principal_components` needs to place any row by them."""

    rows: jax.Array  # the landmarks' row numbers
    shares: jax.Array  # each landmark's weight: equal and summing to 1, or zero in an unused place
    scales: jax.Array  # √s for each landmark
    radii: jax.Array  # for each row of the pool, the d to its 30th neighbour
    mean: jax.Array  # of the landmarks' rows of the kernel
    directions: jax.Array  # from a centred row of the kernel to its principal components
    whitening: jax.Array  # a factor for each component


class _Diffusion(NamedTuple):
    signals: jax.Array  # shape (n, 64): the components, as averaged so far
    steps: jax.Array  # still to take


def _scales(distances: jax.Array, radii: jax.Array, shares: jax.Array) -> jax.Array:
    """√s for each row, from its squared distances to the landmarks."""
    return jax.lax.rsqrt(safe_divisor((1 / (distances + radii[:, None])) @ shares))


@stage("measure", work="light")
def landmarks_of(
    measure: Measure, data: jax.Array, local: Neighbors, among: jax.Array
) -> Landmarks:
    """Steps 1 and 2 for landmarks from the mask `among`. `local` has each row's 30 nearest."""
    rows, used = spread(among, C.LANDMARKS, min(C.LANDMARKS, len(among)))
    shares, distances = (
        used.astype(data.dtype) / safe_divisor(used.sum()),
        measure(data, rows, rows),
    )
    radii = at_least_typical(local.farthest(), among, CROWD)
    scales = _scales(distances, radii[rows], shares)
    gram = jnp.exp(-distances / scales[:, None] / scales)
    vectors, singular = eigenpairs(standardized(Stored(gram), shares)[0])
    vectors, singular = vectors[:, : C.COMPONENTS], singular[: C.COMPONENTS]
    # Rounding may lift the constant vector above the null ones, and it would then swamp the rest.
    vectors = used[:, None] * (vectors - shares @ vectors)
    directions = jnp.where(singular > _NULL * singular[0], vectors / safe_divisor(singular), 0)
    floored = safe_divisor(singular + C.WHITENING_FLOOR * singular[0])
    whitening = singular / floored**C.WHITENING_POWER
    return Landmarks(rows, shares, scales, radii, shares @ gram, directions, whitening)


@stage("measure", work="heavy")
def principal_components(measure: Measure, data: jax.Array, landmarks: Landmarks) -> jax.Array:
    """Each row's components under the locally scaled kernel, shape (n, 64)."""

    def of_block(block: jax.Array) -> jax.Array:
        distances = measure(data, block, landmarks.rows)
        scales = _scales(distances, landmarks.radii[block], landmarks.shares)
        kernel = jnp.exp(-distances * (1 / scales)[:, None] * (1 / landmarks.scales))
        return (kernel - landmarks.mean) @ landmarks.directions

    return in_blocks(of_block, len(data), 8 * len(landmarks.rows))


def soft_clusters(
    components: jax.Array, landmarks: Landmarks, pool: Pool, local: Neighbors, rows: jax.Array
) -> jax.Array:
    """Steps 3 to 5: a unit vector for each row of the mask `rows`, and zero for the others.

    The result has the shape of `components`, whose memory it reuses.
    """
    start = _start(components, landmarks.whitening, pool, rows)
    end = repeat(_diffuse, lambda state: state.steps, start, *_links(local, rows), title=None)
    return _directions(end.signals, rows)


@stage(donates=True, work="light")
def _start(components: jax.Array, whitening: jax.Array, pool: Pool, rows: jax.Array) -> _Diffusion:
    steps = rows.sum() // (C.ROWS_PER_STEP * (pool.k + pool.labeled.sum()))
    return _Diffusion(unit_rows(components) * whitening, steps.clip(*C.STEPS))


@stage(brief=True)
def _links(local: Neighbors, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Step 3: the numbers of each row and its 10 nearest, shape (n, 11); and their shares."""
    indices, distances = local
    real, ranks = rows[:, None] & jnp.isfinite(distances), jnp.arange(indices.shape[1])
    # In high dimensions a few hubs are near everything, and would tie all clusters together.
    closest = real & (ranks > 0) & (ranks <= C.NEIGHBORS)
    sparsity = jnp.sum(distances, axis=1, where=closest) / safe_divisor(closest.sum(axis=1))
    scores = jnp.where(real, C.HUB_DISCOUNT * sparsity[indices] - distances, -jnp.inf)
    scores = jnp.where(indices == jnp.arange(len(rows))[:, None], jnp.inf, scores)
    order = top_along_rows(scores, min(C.NEIGHBORS + 1, len(ranks)))[1]
    shares = jnp.take_along_axis(real, order, axis=1).astype(distances.dtype)
    shares /= ranks[: order.shape[1]].clip(1)
    shares /= safe_divisor(shares.sum(axis=1, keepdims=True))
    return jnp.take_along_axis(indices, order, axis=1), shares


@stage(donates=True)
def _diffuse(state: _Diffusion, neighbors: jax.Array, shares: jax.Array) -> _Diffusion:
    """One step of averaging: each row becomes the mean of its links, or zero if it has none."""
    terms = (shares[:, j, None] * state.signals[neighbors[:, j]] for j in range(shares.shape[1]))
    return _Diffusion(sum(terms, jnp.zeros_like(state.signals)), state.steps - 1)


@stage(brief=True, donates=True)
def _directions(signals: jax.Array, rows: jax.Array) -> jax.Array:
    """Step 5: the signals of the mask `rows`, centred and scaled to unit length."""
    return unit_rows(rows[:, None] * (signals - signals.sum(axis=0) / safe_divisor(rows.sum())))
