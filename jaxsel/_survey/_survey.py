"""`survey`: a stratified random sample with known probabilities, spread over the pool.

The *candidates* are the valid, unlabelled rows. Candidate i is drawn with a probability π_i > 0,
where Σ π_i = k, and then has the weight 1 / π_i. A total with those weights is unbiased for any
order and any π. Steps 1 to 4 serve only to lower its variance.

1. Give each row a point: its coordinates under the kernel, or for a graph, noise that has been
   averaged along the edges.
2. Take up to 32,768 candidates as *anchors*, and find each one's 10 nearest. Every other candidate
   joins an anchor near it (`_anchors.py`).
3. Average the anchors' points over their neighbours, and split them again and again by 2-means.
   That gives an order in which neighbours are alike (`_bisection.py`).
4. Give each candidate a *rate*, and let π_i = min(1, c × rate_i), for the c that makes Σ π_i = k.
   The rates are equal by default. With `probabilities` they are higher where the classifier may be
   wrong, and with `importance` where that is high. In those cases the rows are sorted by bands of
   importance, then by bands of confidence, and last by step 3's order (`_design.py`).
5. Lay the π_i end to end in that order, and cut the line into k *strata* of length 1. Draw one row
   from each by the ordered pivotal method (Deville and Tillé 1998), which keeps each π_i exact and
   never draws a row twice, even one that straddles two strata (`_draw.py`).
6. Shuffle the picks. Record each one's weight and the number of its stratum, since `estimate` takes
   the variance from the differences between neighbouring strata.

Only steps 5 and 6 use the caller's key, so the order and π are the same for every key.
"""

from typing import Any

import jax
import jax.numpy as jnp

from .._calls import Selector, staged
from .._core.compilation import stage
from .._core.inputs import Importance, OptionalProbabilities
from .._core.numerics import bits_at, safe_divisor, uniforms_at
from .._core.operators import Bound, bind_compiled
from .._core.results import Selection
from .._graph import SparseSimilarities
from .._neighbors import bind_points, compiles_ahead, points_of
from ..extend import Operator, Picks, Pool
from ..kernels import Gaussian, Graph
from ._anchors import Anchors, anchors_of
from ._design import design
from ._draw import Tickets, allot, draw
from ._info import SurveyInfo, fingerprint_of, id_of

# A graph's points: their number of columns, and the rounds of averaging that make them.
_SIGNALS, _SIGNAL_STEPS = 16, 12


def survey(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    probabilities: Any = None,
    importance: Any = None,
) -> Selection[SurveyInfo]:
    """Draw k items to label in order to measure something, with `estimate`.

    The candidates are put in an order in which neighbours are alike. It is cut into k strata, and
    one row is drawn from each. Every candidate can be drawn, an empty row too, with the probability
    in `info.inclusion`. So poor features or a poor model add variance, but no bias.

    The picks come in random order. Time and memory are linear in n, and under `vmap` over keys the
    pool is arranged once.

    Args:
        data: Features, which get `kernels.Gaussian(features)`; or a kernel, a `Graph` included.
            Columns should be on comparable scales, so standardise a table first.
        k: How many items to draw.
        key: A JAX key. Required.
        labeled: Items to leave out, as a mask or as indices. Estimates are then about the others.
        valid: A mask whose False rows are padding.
        probabilities: A classifier's predictions, shape (n, classes), to tune the sample for
            measuring that classifier. Rows on which it may be wrong are then likelier to be drawn.
        importance: Where to spend the labels, shape (n,): a mask, or numbers that are not negative.
            Two thirds of the probability is shared in proportion to it, and a third as without it,
            so every candidate keeps a chance. Estimates are still about the whole pool.

    >>> import jax, jaxsel
    >>> sample = jaxsel.survey([[0], [10], [1], [11]], 2, key=jax.random.key(0))
    >>> sorted(sample.rows(["low", "high", "low", "high"])), sample.info.inclusion.tolist()
    (['high', 'low'], [0.5, 0.5, 0.5, 0.5])
    """
    keywords = {"probabilities": probabilities, "importance": importance}
    return _SURVEY(data, k, key=key, labeled=labeled, valid=valid, **keywords)


def _bind(source: Any, valid: jax.Array) -> Bound:
    """Check the valid rows. A `Graph` stays a graph; other data becomes a kernel on points."""
    is_graph = isinstance(source, Graph)
    return bind_compiled(source, valid, True) if is_graph else bind_points(source, valid)


@staged(_bind, probabilities=OptionalProbabilities(), importance=Importance())
@compiles_ahead
def _survey(
    kernel: Operator,
    pool: Pool,
    slots: int,
    *,
    key: jax.Array,
    probabilities: jax.Array | None,
    importance: jax.Array | None,
) -> Picks:
    """Steps 1 to 6. `slots` is k rounded up: the result has that length, and `pool.k` picks."""
    on_graph = isinstance(kernel, SparseSimilarities)
    points = _graph_points(kernel) if on_graph else points_of(kernel)[0]
    candidates, fingerprint = _candidates(points, pool)
    anchors = anchors_of(points, candidates)
    arranged = _arrange(anchors, candidates, pool.k, probabilities, importance)
    return _sample(key, *arranged, fingerprint, pool.k, slots)


_SURVEY = Selector(_survey, Gaussian)


@stage(work="light")
def _candidates(points: jax.Array, pool: Pool) -> tuple[jax.Array, jax.Array]:
    """The mask of the candidates, and their fingerprint."""
    # Not `pool.candidates`, which leaves out empty rows: an estimate has to speak for those too.
    candidates = pool.valid & ~pool.labeled
    return candidates, fingerprint_of(points, candidates)


@stage()
def _graph_points(graph: Any) -> jax.Array:
    """Points for a graph's rows, shape (n, `_SIGNALS`), that are near if they are well linked.

    They start as uniform noise x. Each step is x ← (x + 3 D⁻¹ W x) / 4, where W holds the graph's
    similarities and D their row sums.
    """
    links, places = graph.entries(), jnp.arange(graph.size * _SIGNALS).reshape(-1, _SIGNALS)
    noise = uniforms_at(jax.random.key(0), places, graph.edges.values.dtype) - 0.5
    degrees = safe_divisor(links.matmul(jnp.ones_like(noise[:, :1])))
    return jax.lax.fori_loop(
        0, _SIGNAL_STEPS, lambda _, x: (x + 3 * links.matmul(x) / degrees) / 4, noise
    )


@stage()
def _arrange(
    anchors: Anchors,
    candidates: jax.Array,
    k: jax.Array,
    probabilities: jax.Array | None,
    importance: jax.Array | None,
) -> tuple[jax.Array, Tickets, jax.Array]:
    """Steps 3 and 4, and the probabilities π, which do not depend on the key.

    Returns the rows in order, their `Tickets` (π as whole numbers) in that order, and π by row.
    """
    order, rates = design(anchors, candidates, k, probabilities, importance)
    tickets = allot(rates[order], k)
    chances = tickets.held.astype(rates.dtype) / tickets.per_stratum
    return order, tickets, jnp.zeros_like(rates).at[order].set(chances)


@stage("slots", work="light")
def _sample(
    key: jax.Array,
    order: jax.Array,
    tickets: Tickets,
    inclusion: jax.Array,
    fingerprint: jax.Array,
    k: jax.Array,
    slots: int,
) -> Picks:
    """Steps 5 and 6: the picks of `k` strata in random order, in an array of length `slots`."""
    drawing, shuffling = jax.random.split(key)
    # Shuffled, so that a labeller who tires or drifts does not do so on one kind of row.
    strata = jnp.arange(slots, dtype=jnp.int32)
    strata = jax.lax.sort((strata >= k, bits_at(shuffling, strata)[0], strata), num_keys=2)[-1]
    rows = order[draw(drawing, tickets, slots)[strata]]
    weight = 1 / safe_divisor(inclusion[rows])
    return Picks(rows, SurveyInfo(inclusion, weight, strata, id_of(key), fingerprint))
