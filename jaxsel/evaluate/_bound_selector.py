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
    """A selector, with the pool and the keywords of one cell."""

    selector: Callable[..., Any]
    data: Any = None
    keywords: dict[str, Any] = field(default_factory=dict)
    # Outside `jit`, it is called with NumPy arrays, and its errors are collected here.
    failures: Failures | None = None

    @property
    def plain(self) -> bool:
        return self.failures is not None

    @property
    def is_built_in(self) -> bool:
        module = getattr(getattr(self.selector, "func", self.selector), "__module__", None)
        return str(module).startswith("jaxsel.")

    def takes(self, axis: str) -> bool:
        """Whether an axis of the grid concerns this selector."""
        parameters = parameters_of(self.selector)
        open_ended = any(x.kind == x.VAR_KEYWORD for x in parameters.values())
        return axis in ("bandwidth", "seed", *parameters) or open_ended

    @property
    def wants(self) -> dict[str, str]:
        """Its parameters for the guide's predictions, each with what it is to be given."""
        offers = {"probabilities": "probabilities", "committee": "committee"}
        if getattr(self.selector, "func", self.selector) is query_by_committee:
            offers = {"probabilities": "committee"}
        return {name: kind for name, kind in offers.items() if asks_for(self.selector, name)}

    def pick(
        self, k: int, key: jax.Array, taken: jax.Array, **keywords: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """k indices outside the mask `taken`, and a status. After a failure they are empty."""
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
    """A caller's selector, inside a trace. Picks made outside JAX would serve all cells."""
    try:
        picked = select(key)
    except (SelectionError, NameError):
        raise
    except Exception as error:  # other libraries meet a tracer with errors of all kinds
        raise Untraceable from error
    if not is_traced(picked):
        raise Untraceable
    return picked
