"""The order of the candidates, and how likely each is to be drawn.

`_draw.py` cuts the order into k strata and draws a row from each, so neighbours should be alike.
A row's *rate* is its probability of being drawn, up to a common factor. The *anchors* are up to
32,768 candidates with their nearest neighbours, and each other row follows an anchor near it.

1. The anchors' features, averaged over their neighbours, are put in order by bisecting 2-means.
   That gives a path through the pool, on which every row has the same rate.
2. A classifier's probabilities give each row a confidence c that its prediction is right. The rows
   are sorted by bands of c, and then along the path. Their rates follow √(c (1 − c) + floor), which
   is Neyman's (1934) allocation if the floor is 0.
3. An importance w multiplies the rates by ε + (1 − ε) w / mean(w), a defensive mixture (Hesterberg
   1995). The rows are sorted by bands of that factor before all else.
"""

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from ._anchors import MOST_ANCHORS, Anchors
from ._bisection import positions_along_path

# Averaging over neighbours draws each cluster together, so that bisection cuts between clusters.
# A row's own share keeps the detail within them.
_FEATURE_STEPS, _OWN_FEATURES = 8, 0.05
# Bisection stops once no piece of the path is longer than a quarter of a stratum.
_RUNS_PER_STRATUM = 4

_NEIGHBORS_POWER = 0.8  # the exponent of the neighbours' predictions in `_confidence`
_DOUBT = 0.02  # how much of its neighbours' predictions a row takes, however sure it is
# There are about 1.3 √k bands of confidence. The strata within a band follow the features.
_BANDS = 1.3

# Step 2's floor is in units of the mean of c (1 − c). It is the least of `_FLOORS` at which a model
# that knows nothing has at most `_WORST_COST` times the variance of a simple random sample.
_FLOORS = tuple(0.04 * 1.3**step for step in range(25))
_WORST_COST = 1.35

# ε: the share of the picks that ignores `importance`. A misleading one then costs at most 1 / ε
# times the variance. Rows too few to be sure of a pick weigh less than 1 / ε plain picks together,
# and an interval allows for about four that were missed.
_UNAIMED = 1 / 3


def design(
    anchors: Anchors,
    candidates: jax.Array,
    k: jax.Array,
    probabilities: jax.Array | None,
    importance: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    """Steps 1 to 3: the rows in order, candidates first; and each row's rate, shape (n,)."""
    homes, stratum = anchors.homes(len(candidates)), anchors.count // safe_divisor(k)
    # Clusters as small as a stratum must not be blurred together.
    smooth = anchors.averaged(anchors.points, _FEATURE_STEPS, stratum.clip(1))
    points = _OWN_FEATURES * anchors.points + (1 - _OWN_FEATURES) * smooth
    points /= safe_divisor(jnp.abs(points).max())
    run = (stratum // _RUNS_PER_STRATUM).clip(1)
    places = positions_along_path(points, anchors.count, run)[homes]
    rates = candidates.astype(points.dtype)
    if probabilities is not None:
        confidence = _confidence(anchors, homes, probabilities)
        places = _in_bands(places, confidence, k)
        rates = _neyman_rates(confidence, candidates, k)
    keys = [places]
    if importance is not None:
        factors = _aim(importance, rates)
        rates *= factors
        keys.append(jnp.frexp(factors / _UNAIMED)[1])  # a band for each doubling
    keys[-1] = jnp.where(candidates, keys[-1], jnp.iinfo(jnp.int32).max)
    return jnp.lexsort(keys).astype(jnp.int32), rates


def _aim(importance: jax.Array, rates: jax.Array) -> jax.Array:
    """Step 3's factor ε + (1 − ε) w / mean(w) for each row. The mean is weighted by the rates."""
    importance = jnp.where(rates > 0, importance, 0)
    importance /= safe_divisor(importance.max())
    mean = jnp.sum(rates * importance) / safe_divisor(rates.sum())
    return _UNAIMED + (1 - _UNAIMED) * importance / safe_divisor(mean)


def _confidence(anchors: Anchors, homes: jax.Array, probabilities: jax.Array) -> jax.Array:
    """c, shape (n,): how likely each row's predicted class is to be right.

    Let p be the row's class probabilities, and q their average over one and two steps of its
    anchor's neighbours. Each class gets the vote √(p + 0.02 q) · q^0.8, and c is the predicted
    class's share of the votes. So c is low where the neighbours disagree with the row. The two
    opinions are multiplied so that neighbours who know nothing, with a flat q, favour no class.
    """
    near = anchors.averaged(probabilities[anchors.rows], 1, anchors.count)
    around = (near + anchors.averaged(near, 1, anchors.count)) / 2
    votes = jnp.sqrt(probabilities + _DOUBT * around[homes]) * (around**_NEIGHBORS_POWER)[homes]
    predicted = probabilities.argmax(axis=1, keepdims=True) == jnp.arange(votes.shape[1])
    return (jnp.sum(votes * predicted, axis=1) / safe_divisor(votes.sum(axis=1))).clip(0, 1)


def _in_bands(places: jax.Array, confidence: jax.Array, k: jax.Array) -> jax.Array:
    """A sort key for each row: its band of confidence, and then its place along the path.

    Every other band runs backwards, so that the order does not jump from one band to the next.
    """
    # On this scale, the bands all have the same width in standard deviations of a 0 or 1.
    angles = jnp.arcsin(jnp.sqrt(confidence)) / (jnp.pi / 2)
    bands = jnp.round(angles * jnp.ceil(_BANDS * jnp.sqrt(k))).astype(jnp.int32)
    return bands * MOST_ANCHORS + jnp.where(bands % 2, MOST_ANCHORS - 1 - places, places)


def _neyman_rates(confidence: jax.Array, candidates: jax.Array, k: jax.Array) -> jax.Array:
    """Step 2's rates √(v / mean(v) + floor), where v = c (1 − c) is the variance of being right.

    They are the best rates if the confidence c is true, among all that cost no more if it is not.
    """
    count = safe_divisor(candidates.sum()).astype(confidence.dtype)
    variances = jnp.where(candidates, confidence * (1 - confidence), 0)
    variances /= safe_divisor(variances.sum() / count)

    def cost(floor: jax.Array) -> jax.Array:
        """mean(r) · mean(1 / r) over the candidates, for the rates r that this floor gives."""
        rates = jnp.sqrt(variances + floor)
        return (jnp.sum(candidates * rates) / count) * (jnp.sum(candidates / rates) / count)

    # Unequal rates that follow nothing multiply the variance by (cost − f) / (1 − f), where f is
    # the share of the candidates that is drawn.
    floors = jnp.array(_FLOORS, confidence.dtype)
    affordable = jax.lax.map(cost, floors) <= _WORST_COST - (_WORST_COST - 1) * k / count
    return candidates * jnp.sqrt(variances + jnp.where(affordable, floors, floors[-1]).min())
