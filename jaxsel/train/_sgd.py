"""DM-SGD: stochastic gradient descent on diverse mini-batches.

The source is Zhang, Kjellström and Mandt 2017, Algorithm 1 (https://arxiv.org/abs/1705.00607). Each
step draws a batch of k items, from a k-DPP or from any other sampler, and takes one step of the
optimiser on the batch's mean loss.

If item i has the loss ℓ_i and is in a batch with probability π_i, that step's gradient is unbiased
for the *diversified risk* (1/k) Σ π_i ℓ_i, in which rare kinds of item count for more. With each
loss weighted by k / (n π_i), it is unbiased for the ordinary mean of the n losses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from numpy.typing import ArrayLike

from .._core.compilation import compiled, numerical_settings, sends_to_device
from .._core.inputs import as_key
from .._core.records import record, static
from .._core.status import Checkable, Diagnosis, SelectionError, Status, reported, require
from ..dpp import Process
from ._batches import as_steps, spare_key
from ._data import as_data, take
from ._optimizers import check_optimizer, descend
from ._risks import per_item
from ._run import check_input, first_or_last, run
from ._sampler import Sampler, as_sampler


@record
class Fit(Checkable):
    """The result of `dm_sgd`.

    Attributes:
        params: The parameters after the last step. NaN after a failure.
        opt_state: The optimiser's state, for resuming.
        losses: Each batch's mean loss, weighted if weights were given, before its update.
        status: An integer that compares equal to a member of `Status`.
    """

    params: Any
    opt_state: Any = field(repr=False)
    losses: jax.Array
    status: jax.Array
    _diagnosis: Diagnosis = field(repr=False)


@sends_to_device
def dm_sgd(
    process: Process | Sampler,
    key: jax.Array,
    steps: int | range,
    *,
    loss: Callable[..., jax.Array],
    params: optax.Params,
    data: Any,
    optimizer: optax.GradientTransformation,
    opt_state: optax.OptState | None = None,
    weights: ArrayLike | None = None,
    has_key: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Minimise a loss on the batches of `batches(process, key, steps)`.

    Args:
        process: From `dpp.prepare(kernel, k)`, `diversified`, `stratified`, `weighted` or
            `uniform`.
        key: One JAX key for the whole run.
        steps: How many steps, or a `range` of them, to resume a run.
        loss: `loss(params, batch)` gives each item's loss, shape (k,), or their mean.
        params: Any pytree of floating-point arrays. Of an equinox module, pass the first part of
            `eqx.partition(model, eqx.is_inexact_array)`, and `eqx.combine` the two in the loss.
        data: A table with n rows, or a pytree of them. A batch has its structure, and is dense.
        optimizer: An optax optimiser, other than those that need each item's gradient (`dpsgd`).
        opt_state: The state to resume from. By default, `optimizer.init(params)`.
        weights: A factor for each item's loss, shape (n,), such as `unbiased_weights(process)`.
        has_key: Whether to call `loss(params, batch, key)`, with a new key at each step.
        progress: Whether a long run shows a bar. By default, on a terminal or in a notebook.

    >>> import jax, optax
    >>> from jaxsel import train
    >>> fit = train.dm_sgd(
    ...     train.stratified(["cat", "cat", "cat", "bee"], 2), jax.random.key(0), 100,
    ...     loss=lambda mean, batch: (batch - mean) ** 2,
    ...     params=0.0, data=[0, 0, 0, 1], optimizer=optax.sgd(0.1),
    ... )
    >>> print(f"{fit.params:.2f}")
    0.50
    """
    sampler, key, steps = as_sampler(process), as_key(key), as_steps(steps)
    params = jax.tree_util.tree_map_with_path(_as_parameter, params)
    check_optimizer(optimizer, params)
    weights = None if weights is None else per_item(weights, "weights", sampler.size)
    input_checks = check_input(sampler, weights)
    reported(weights, input_checks)  # before the run, and not only after it
    loss_key = spare_key(key) if has_key else None
    update = _Descent(_hashable(loss), optimizer, as_data(data, sampler.size), weights, loss_key)

    opt_state = optimizer.init(params) if opt_state is None else opt_state
    start = params, jax.tree.map(_strong, opt_state)
    end, losses, drawing = run(update, start, sampler, key, steps, "DM-SGD", progress)
    params, diagnosis = _conclude(params, end[0], losses, steps.start, input_checks | drawing)
    return reported(Fit(params, end[1], losses, diagnosis.status, diagnosis))


def _as_parameter(path: jax.tree_util.KeyPath, leaf: object) -> jax.Array:
    """A leaf of `params` as a JAX array, checked to hold floating-point numbers."""
    dtype = type(leaf) if isinstance(leaf, float | complex) else getattr(leaf, "dtype", bool)
    if not jnp.issubdtype(dtype, jnp.inexact):
        raise SelectionError(
            f"params{jax.tree_util.keystr(path)} must hold floating-point numbers, but is of type "
            f"{getattr(leaf, 'dtype', type(leaf).__name__)}. Pass only what is to be trained. For "
            "an equinox module, use params, rest = eqx.partition(model, eqx.is_inexact_array), "
            "and eqx.combine(params, rest) in the loss."
        )
    return _strong(leaf)


def _strong(leaf: Any) -> jax.Array:
    """`leaf` as an array whose type is not weak, as that of a Python float is.

    A weak type would change in the first step, and the second would be compiled anew.
    """
    return jnp.asarray(leaf, jnp.result_type(leaf))


def _hashable(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`function`, or if it cannot be hashed, a wrapper that can.

    The loss is a key of the cache of compiled programs, which a callable that holds arrays cannot
    be.
    """
    try:
        hash(function)
    except TypeError:
        return partial(function)
    return function


@record
class _Descent:
    """One step of the optimiser, from the state (params, opt_state) and a batch's indices.

    It returns the next state and the batch's loss. `key` seeds the loss, if that takes a key.
    """

    loss: Callable[..., jax.Array] = static()
    optimizer: optax.GradientTransformation = static()
    data: Any
    weights: jax.Array | None
    key: jax.Array | None

    def __call__(self, state: Any, indices: jax.Array, step: jax.Array) -> tuple[Any, jax.Array]:
        risk = partial(self.risk, indices=indices, step=step)
        params, opt_state, value = descend(self.optimizer, risk, *state)
        return (params, opt_state), value

    def risk(self, params: Any, indices: jax.Array, step: jax.Array) -> jax.Array:
        """The mean loss of the batch `indices`, with each item's loss times its weight, if any."""
        keys = [] if self.key is None else [jax.random.fold_in(self.key, step)]
        losses = self.loss(params, take(self.data, indices), *keys)
        if jnp.shape(losses) == indices.shape:
            with numerical_settings():
                return jnp.mean(
                    losses * (1 if self.weights is None else take(self.weights, indices))
                )
        if jnp.shape(losses) == () and self.weights is None:
            return losses
        raise SelectionError(
            f"loss must return one number per item, shape {indices.shape}, or, if there are no "
            f"weights, their mean. It returned shape {jnp.shape(losses)}."
        )


@compiled()
def _conclude(
    start: Any, params: Any, losses: jax.Array, first: int, diagnosis: Diagnosis
) -> tuple[Any, Diagnosis]:
    """The last parameters, and the checks with one added: that training left them finite.

    `start` holds the parameters before training, and `first` the number of the first step. After
    any failure the parameters are NaN.
    """

    def faulty(before: jax.Array, after: jax.Array) -> jax.Array:
        """Whether an entry is NaN or has become infinite. A mask may be infinite from the start."""
        return jnp.any(~jnp.isfinite(after) & (after != before))

    diagnosis |= require(
        sum(jax.tree.leaves(jax.tree.map(faulty, start, params))) == 0,
        Status.NOT_FINITE,
        "Training turned to infinity or NaN by step {0}. Look for NaN in the data, for a loss "
        "whose gradient is undefined, or for a learning rate that is too large.",
        first + first_or_last(~jnp.isfinite(losses)),
    )
    return diagnosis.blank(params), diagnosis
