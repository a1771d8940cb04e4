"""Giving each optax optimiser what it needs beyond a gradient."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import optax

from .._core.status import SelectionError


def check_optimizer(optimizer: Any, params: Any) -> None:
    """Refuse what is no optimiser, or one that would misread the gradient of a batch's mean."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise SelectionError(f"optimizer must be like optax.sgd(0.1), not {optimizer!r}.")
    state = jax.eval_shape(optimizer.init, params)
    if _holds(state, optax.contrib.DifferentiallyPrivateAggregateState):
        raise SelectionError(
            "dm_sgd does not take optax.contrib.dpsgd or differentially_private_aggregate. They "
            "need each item's gradient, and their privacy holds only for batches that are drawn "
            "without looking at the data. Write that loop with train.batches."
        )
    if type(optimizer).__name__ == "Aggregator":  # in optax.experimental, so it may move
        raise SelectionError(
            "dm_sgd does not take an optax Aggregator, which needs each item's gradient. "
            "Write that loop with train.batches."
        )


def descend(
    optimizer: Any, risk: Callable[[Any], jax.Array], params: Any, state: Any
) -> tuple[Any, Any, jax.Array]:
    """One step of the optimiser on `risk(params)`, the batch's mean loss.

    Returns the new parameters, the optimiser's new state, and the risk before the step.
    """
    at = params.fast if isinstance(params, optax.LookaheadParams) else params
    value, grad = jax.value_and_grad(risk)(at)
    # Line searches and adaptive step sizes need these, and the others ignore them.
    offers: dict[str, Any] = {"value": value, "grad": grad, "value_fn": risk}
    if _holds(state, optax.contrib.SophiaState):
        offers["obj_fn"] = risk
    if _holds(state, optax.contrib.SAMState):  # which refuses any other argument
        offers = {"grad_fn": lambda params, _: jax.grad(risk)(params)}
    # Keep only the arguments that `update` accepts. We read its signature, and not its type, since
    # `optax.MultiSteps` passes extra arguments on without declaring that it does.
    accepted = inspect.signature(optimizer.update).parameters
    if not any(each.kind == each.VAR_KEYWORD for each in accepted.values()):
        offers = {name: offer for name, offer in offers.items() if name in accepted}
    try:
        updates, state = optimizer.update(grad, state, params, **offers)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise SelectionError(
            f"The optimizer needs other arguments than the {list(offers)} that dm_sgd gives it: "
            f"{error}. Write that loop with train.batches."
        ) from error
    return optax.apply_updates(params, updates), state, value


def _holds(state: Any, kind: type) -> bool:
    """Whether an optimiser's state has a node of this type.

    Optimisers are bare pairs of functions, so only their states tell them apart.
    """
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return any(isinstance(node, kind) for node in nodes)
