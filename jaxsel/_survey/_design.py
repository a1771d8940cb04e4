"""The order of the candidates, and how likely each is to be drawn."""

import jax
import jax.numpy as jnp

from .._core.numerics import safe_divisor
from ._anchors import MOST_ANCHORS, Anchors
from ._bisection import positions_along_path

# Averaging over neighbours draws each cluster together, so that bisection cuts between clusters.
# A row's own share keeps the detail within them.
_FEATURE_STEPS, _OWN_FEATURES = 8, 0.05
_RUNS_PER_STRATUM = 4

_PREDICTION_STEPS, _OWN_PREDICTION = 2, 0.2
_SHARPENING = 1.5  # a power of the probabilities, since averaging flattens them
_BANDS = 1.3  # of confidence, times √k; the strata within a band follow the features

# The share of the sample that is spread evenly, whatever the model says: the least of these at
# which a model that knows nothing costs at most so many times a simple sample's variance.
_FLOORS = tuple(x / 20 for x in range(4, 21))
_WORST_COST = 1.3


def design(
    anchors: Anchors, candidates: jax.Array, k: jax.Array, probabilities: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The rows in order, candidates first; and for each row, its chance up to a common factor."""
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
    places = jnp.where(candidates, places, jnp.iinfo(jnp.int32).max)
    return jnp.argsort(places, stable=True).astype(jnp.int32), rates


def _confidence(anchors: Anchors, homes: jax.Array, probabilities: jax.Array) -> jax.Array:
    """How likely each prediction is to be right. Where its neighbours disagree, it seldom is."""
    around = anchors.averaged(probabilities[anchors.rows], _PREDICTION_STEPS, anchors.count)
    votes = (_OWN_PREDICTION * probabilities + (1 - _OWN_PREDICTION) * around[homes]) ** _SHARPENING
    predicted = probabilities.argmax(axis=1, keepdims=True) == jnp.arange(votes.shape[1])
    return (jnp.sum(votes * predicted, axis=1) / safe_divisor(votes.sum(axis=1))).clip(0, 1)


def _in_bands(places: jax.Array, confidence: jax.Array, k: jax.Array) -> jax.Array:
    """Places by band of confidence, then along the path, which turns back at each band's end."""
    # On this scale, the bands all have the same width in standard deviations of a 0 or 1.
    angles = jnp.arcsin(jnp.sqrt(confidence)) / (jnp.pi / 2)
    bands = jnp.round(angles * jnp.ceil(_BANDS * jnp.sqrt(k))).astype(jnp.int32)
    return bands * MOST_ANCHORS + jnp.where(bands % 2, MOST_ANCHORS - 1 - places, places)


def _neyman_rates(confidence: jax.Array, candidates: jax.Array, k: jax.Array) -> jax.Array:
    """The standard deviation of being right, scaled to a mean of 1 and lifted by a floor."""
    count = safe_divisor(candidates.sum()).astype(confidence.dtype)
    deviations = jnp.where(candidates, jnp.sqrt(confidence * (1 - confidence)), 0)
    deviations /= safe_divisor(deviations.sum() / count)

    def rates(floor: jax.Array) -> jax.Array:
        return floor + (1 - floor) * deviations

    # Unequal rates that follow nothing multiply the variance by (mean(1 / rate) − f) / (1 − f),
    # where f is the share of the candidates that is drawn (Kish 1965).
    floors = jnp.array(_FLOORS, confidence.dtype)
    costs = jax.lax.map(lambda floor: jnp.sum(candidates / rates(floor)) / count, floors)
    affordable = costs <= _WORST_COST - (_WORST_COST - 1) * k / count
    return candidates * rates(jnp.where(affordable, floors, 1).min())
