"""Many surveys of one pool, their estimates, and how those compare with the truth."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxsel


@partial(jax.jit, static_argnames=("k", "draws"))
def surveys(
    features: np.ndarray, k: int, draws: int, seed: int = 0, **keywords: Any
) -> jaxsel.Selection:
    """A stack of surveys, with `survey`'s keywords."""
    keys = jax.random.split(jax.random.key(seed), draws)
    samples = jax.vmap(lambda key: jaxsel.survey(features, k, key=key, **keywords))(keys)
    # Each would hold its own copy of the pool's probabilities, which `estimate` does not read.
    return replace(samples, info=replace(samples.info, inclusion=None))


@partial(jax.jit, static_argnames="function")
def _estimates(
    stacks: list[jaxsel.Selection],
    per_row: dict[str, jax.Array],
    bounds: tuple[float, float] | None,
    function: Callable | None,
) -> jaxsel.Estimate:
    def estimate(samples: list[jaxsel.Selection]) -> jaxsel.Estimate:
        picked = {name: [x[sample.indices] for sample in samples] for name, x in per_row.items()}
        return jaxsel.estimate(samples, **picked, bounds=bounds, function=function)

    return jax.lax.map(estimate, stacks, batch_size=50)


def estimates(
    stacks: list[jaxsel.Selection],
    values: np.ndarray,
    within: np.ndarray | None = None,
    bounds: tuple[float, float] | None = None,
    function: Callable | None = None,
) -> jaxsel.Estimate:
    """An estimate from the i-th surveys of these stacks, for each i. The arrays cover the pool."""
    per_row = {"values": values} | ({} if within is None else {"within": within})
    return jax.device_get(_estimates(stacks, per_row, bounds, function))


def holds(found: jaxsel.Estimate, truth: Any) -> np.ndarray:
    """Whether each interval holds the truth."""
    truth = np.asarray(truth, np.float32)
    return (found.low <= truth) & (truth <= found.high)


def squared_error(found: jaxsel.Estimate, truth: Any) -> np.ndarray:
    """The mean over the surveys that gave an estimate."""
    return np.nanmean((found.mean - truth) ** 2, axis=0)


def width(found: jaxsel.Estimate) -> np.ndarray:
    """The mean over the surveys."""
    return np.mean(found.high - found.low, axis=0)
