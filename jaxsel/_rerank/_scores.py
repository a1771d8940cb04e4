"""Standard scores that a filler or a sentinel does not flatten."""

from typing import Any

import numpy as np

from .._core.tracing import namespace

# The ratio of sizes from which scores are wild. Distinct large ones need more than one value does,
# since probabilities of relevance fall into two heaps that far apart.
_ONE_WILD, _SEVERAL_WILD = 25, 1e4
_BY_CHANCE = 1e6  # m scores are all r times smaller than the next about once in r ** m lists
_WILD_SLOPE = 4  # standard deviations for each factor of e by which a score is wild


def standardize(scores: Any, counted: Any) -> tuple[Any, Any]:
    """How many standard deviations each score is above the best tame one; and its place, from 0.

    Wild scores take no part in the deviation, and lie beyond the others by their logarithms.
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
    """The last of the sorted sizes before a leap that leaves most distinct sizes behind it."""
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
