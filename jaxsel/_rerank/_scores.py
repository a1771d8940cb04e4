"""Standardising scores, so that a filler or a sentinel, such as −3.4e38, does not flatten the rest.

A score is *wild* if its magnitude lies beyond a large leap in the sorted magnitudes, and *tame*
otherwise. Only the tame scores set the scale.
"""

from typing import Any

import numpy as np

from .._core.tracing import namespace

# The least ratio of a leap, if one distinct magnitude lies beyond it, and if several do. Several
# need more, since probabilities of relevance can fall into two heaps that are far apart.
_ONE_WILD, _SEVERAL_WILD = 25, 1e4
# A leap of ratio r above m magnitudes comes by chance about once in r ** m lists. It counts only if
# it is rarer than once in this many.
_BY_CHANCE = 1e6
_WILD_SLOPE = 4  # standard deviations for each factor of e by which a score is wild


def standardize(scores: Any, counted: Any) -> tuple[Any, Any]:
    """Each score's standardised value z, as float32; and its rank by falling score, from 0.

    For a tame score, z = (score − best tame score) / (standard deviation of the tame scores), which
    is at most 0. A wild score lies above 0, or below the lowest z, by `_WILD_SLOPE` × log(its
    magnitude / the largest tame one). Rows outside the mask `counted` get 0, and rank last.
    """
    xp = namespace(scores, counted)
    order = xp.argsort(xp.where(counted, -scores, np.inf), stable=True)
    # Halved, so that the differences cannot overflow.
    halves = xp.where(counted, scores, scores[order[0]]) / 2
    sizes, tiny = abs(halves), np.finfo(halves.dtype).tiny
    largest = _largest_tame(xp.sort(sizes))
    tame = counted & (sizes <= largest)
    count = xp.maximum(tame.sum(dtype=np.int32), 1)
    halves = xp.where(counted, halves, 0)
    behind = xp.where(tame, halves - xp.where(tame, halves, -largest).max(), 0)
    behind /= xp.maximum(-behind.min(), tiny)
    spread = xp.sqrt((tame * (behind - behind.sum() / count) ** 2).sum() / count)
    standardized = behind / (spread + (spread == 0))
    excess = _WILD_SLOPE * (xp.log(sizes + tiny) - xp.log(largest + tiny))
    wild = xp.where(halves > 0, excess, standardized.min() - excess)
    standardized = xp.where(counted & ~tame, wild, standardized).astype(np.float32)
    return standardized, xp.argsort(order.astype(np.int32)).astype(np.int32)


def _largest_tame(sizes: Any) -> Any:
    """The largest tame magnitude, among the sorted `sizes`.

    It is the one before the first leap that is large enough, and has at least half of the distinct
    magnitudes below it. With no such leap, all are tame.
    """
    xp, lower, upper = namespace(sizes), sizes[:-1], sizes[1:]
    leaps = (lower > 0) & (upper / _ONE_WILD > lower)
    if xp is np and not leaps.any():
        return sizes[-1]
    steps = upper > lower
    below = xp.cumsum(steps)
    above = steps.sum() + 1 - below
    ratio = xp.maximum(_BY_CHANCE ** (1 / xp.maximum(below, 1)), _SEVERAL_WILD * (above > 1))
    leaps &= (below >= above) & (upper / ratio > lower)
    return xp.append(xp.where(leaps, lower, sizes[-1]), sizes[-1]).min()
