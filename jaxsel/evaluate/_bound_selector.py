"""How an experiment calls any function with a selector's signature."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs import asks_for, parameters_of
from .._core.results import Selection
from .._core.status import SelectionError, Status
from .._core.tracing import is_traced
from ..kernels import Gaussian
from ..model_based import query_by_committee
from ._chunks import Untraceable
from ._failures import Failures, usable


@dataclass(frozen=True)
class BoundSelector:
    """A selector, with the arguments for one cell: one split, and one value of each hyperparameter.

    Attributes:
        selector: A function `selector(data, k, *, key, **keywords)`.
        data: The rows to choose from, which are the split's pool or an embedding of it.
        keywords: The cell's values of those hyperparameters that the selector takes.
        failures: None for a selector that is traced by JAX. One that cannot be traced is called
            with NumPy arrays, and the errors that it raises are collected here.
    """

    selector: Callable[..., Any]
    data: Any = None
    keywords: dict[str, Any] = field(default_factory=dict)
    failures: Failures | None = None

    @property
    def plain(self) -> bool:
        """Whether the selector is called outside `jit`, with NumPy arrays."""
        return self.failures is not None

    @property
    def is_built_in(self) -> bool:
        """Whether the selector is one of jaxsel's, or a `functools.partial` of one."""
        module = getattr(getattr(self.selector, "func", self.selector), "__module__", None)
        return str(module).startswith("jaxsel.")

    def takes(self, axis: str) -> bool:
        """Whether the hyperparameter of this name concerns the selector.

        `bandwidth` and `seed` concern every selector, since they can change its data and its key.
        """
        parameters = parameters_of(self.selector)
        open_ended = any(x.kind == x.VAR_KEYWORD for x in parameters.values())
        return axis in ("bandwidth", "seed", *parameters) or open_ended

    @property
    def wants(self) -> dict[str, str]:
        """Which of a model's predictions the selector needs, by the name of its parameter.

        Each value is "probabilities", for one model's predictions for the pool, or "committee", for
        those of several models along a first axis. A parameter that is bound already is left out.
        """
        offers = {"probabilities": "probabilities", "committee": "committee"}
        if getattr(self.selector, "func", self.selector) is query_by_committee:
            offers = {"probabilities": "committee"}
        return {name: kind for name, kind in offers.items() if asks_for(self.selector, name)}

    def pick(
        self, k: int, key: jax.Array, taken: jax.Array, **keywords: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Call the selector, and check its picks. Returns k indices into the pool, and a `Status`.

        `taken` masks the rows that are labelled already. Picks that repeat, are out of range or are
        among those rows give INVALID_ARGUMENT. After any failure every index is the pool's size,
        which marks an empty slot.
        """
        size, data = len(taken), self.data
        keywords = {
            **self.keywords,
            **(jax.tree.map(np.array, keywords) if self.plain else keywords),
        }
        if "bandwidth" in keywords and "bandwidth" not in parameters_of(self.selector):
            data = Gaussian(data, keywords.pop("bandwidth"))
        # A call that does not fit the signature is a mistake in the experiment, not in one cell.
        inspect.signature(self.selector).bind(data, k, key=key, **keywords)

        def select(key: jax.Array) -> Any:
            return self.selector(data, k, key=key, **keywords)

        if self.failures is not None:
            picked = self.failures.attempt(partial(select, key), np.full(k, size))
        else:
            picked = select(key) if self.is_built_in else _call_traced(select, key)
        indices = jnp.asarray(picked.indices if isinstance(picked, Selection) else picked)
        status = picked.status if isinstance(picked, Selection) else jnp.int32(Status.OK)
        if indices.shape != (k,) or not jnp.issubdtype(indices.dtype, jnp.integer):
            raise SelectionError(
                f"A selector must return a Selection or k = {k} integer indices, "
                f"not an array of shape {indices.shape} and type {indices.dtype}."
            )
        fresh = jnp.zeros(size, bool).at[indices].set(True, mode="drop") & ~taken
        sound = (fresh.sum() == k) & (indices.min() >= 0)
        status = jnp.where(sound | ~usable(status), status, jnp.int32(Status.INVALID_ARGUMENT))
        return jnp.where(usable(status), indices, size).astype(jnp.int32), status


def _call_traced(select: Callable[[jax.Array], Any], key: jax.Array) -> Any:
    """`select(key)` for a selector of the caller's, inside a JAX trace.

    Raises `Untraceable` if the selector fails on tracers, or if its result is no tracer. Such picks
    were made outside JAX, and would be compiled in as one constant for every split and setting.
    """
    try:
        picked = select(key)
    except (SelectionError, NameError):
        raise
    except Exception as error:  # other libraries meet a tracer with errors of all kinds
        raise Untraceable from error
    if not is_traced(picked):
        raise Untraceable
    return picked
