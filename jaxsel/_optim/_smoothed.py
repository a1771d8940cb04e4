"""Smoothed greedy search, which draws its picks, so that their probability has a gradient.

The source is Sakaue 2021 (https://arxiv.org/abs/2005.02578). Where greedy search takes the highest
gain, this draws each pick from softmax(gains / temperature) over the candidates that are left. The
picks' log-probabilities sum to log P. For any loss f of the picks, f ∇ log P is then an unbiased
estimate of the gradient of E f through the draw.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._core.compilation import entry
from .._core.inputs import Pool
from .._core.numerics import draw_index, uniforms_at
from .._core.operators import Operator
from .._core.records import record
from .._core.results import Picks
from .._core.status import SelectionError
from ._greedy import GreedyInfo, check_gains
from ._objective import Objective


@record
class SmoothedInfo(GreedyInfo):
    """The steps of a smoothed greedy search. Both fields have gradients.

    Attributes:
        gains: What each pick gained when it was made, shape (k,).
        log_prob: The log-probability of drawing these picks in this order.
    """

    log_prob: jax.Array


def smoothed_greedy(
    objective: Objective,
    kernel: Operator,
    pool: Pool,
    slots: int,
    key: jax.Array,
    temperature: jax.Array,
    most_labeled: int,
) -> Picks:
    """Draw `slots` candidates in turn, each from softmax(gains / temperature) over those left.

    The labelled rows are added first. `most_labeled` is a static bound on their number.
    """

    # Recomputed in the backward pass, since the gains may hold an n × n array for each step.
    @partial(jax.checkpoint, prevent_cse=False)
    def step(carry: tuple[Any, jax.Array], quantile: jax.Array) -> tuple[Any, Any]:
        state, left = carry
        gains = objective.gains(kernel, state)
        if gains.shape != left.shape:
            raise SelectionError(f"The gains must have shape {left.shape}, not {gains.shape}.")
        # A gain of −inf is never drawn. It must stay out of the division, or a gradient is NaN.
        possible = left & (gains != -jnp.inf)
        gains = gains.astype(jnp.result_type(gains, temperature))
        best = jax.lax.stop_gradient(jnp.max(gains, where=possible, initial=-jnp.inf))
        logits = jnp.where(possible, gains - best, 0) / temperature
        log_chances = jax.nn.log_softmax(logits, where=possible)
        pick = draw_index(jnp.exp(log_chances), quantile).astype(jnp.int32)
        after = objective.add(kernel, state, pick), left & (jnp.arange(len(left)) != pick)
        return after, (pick, entry(gains, pick), entry(log_chances, pick))

    start = _with_labeled(objective, kernel, pool, most_labeled), pool.candidates
    quantiles = uniforms_at(key, jnp.arange(slots), temperature.dtype)
    indices, gains, log_chances = jax.lax.scan(step, start, quantiles)[1]
    return Picks(indices, SmoothedInfo(gains, log_chances.sum()), check_gains(gains + log_chances))


def _with_labeled(objective: Objective, kernel: Operator, pool: Pool, most: int) -> Any:
    """The objective's state with the labelled rows added, of which there are at most `most`.

    The default `add_labeled` loops for a traced number of steps, and so has no reverse-mode
    derivative. Unless the objective has its own, this adds the rows in a loop of fixed length.
    """
    state, size = objective.start(kernel, pool), kernel.size
    if type(objective).add_labeled is not Objective.add_labeled:
        return objective.add_labeled(kernel, state, pool.labeled)
    if most == 0:
        return state

    @partial(jax.checkpoint, prevent_cse=False)
    def add(state: Any, item: jax.Array) -> tuple[Any, None]:
        branches = partial(objective.add, kernel), lambda same, _: same
        return jax.lax.cond(item < size, *branches, state, jnp.minimum(item, size - 1)), None

    items = jnp.flatnonzero(pool.labeled, size=min(most, size), fill_value=size)
    return jax.lax.scan(add, state, items)[0]
