"""The decorator that makes a selector of a function."""

import inspect
from collections.abc import Callable
from typing import Any

from .._calls import Method, Selector
from .._core.compilation import coarse_slots
from .._core.inputs import Keyword
from .._core.operators import Kernel
from .._core.status import SelectionError
from ..kernels import Gaussian


def selector(
    kernel: Callable[[Any], Kernel] = Gaussian,
    /,
    *,
    cost: int = 2,
    slots: bool | Callable[[int], int] = False,
    differentiable: bool = False,
    reads_kernel: bool = True,
    **keywords: Keyword,
) -> Callable[[Callable[..., Any]], Selector]:
    """Make `function(kernel, pool, k, **keywords)` a selector, with masks, statuses and transforms.

    The function is compiled. It gets an `Operator`, which is the n × n kernel matrix, and a `Pool`,
    which holds masks of the rows that are valid, labelled, and candidates for a pick. It may assume
    finite data, keywords in range, and at least k ≥ 1 candidates. It returns k distinct candidates,
    as an array or as `Picks`. If it has a parameter `key`, it gets the caller's; without a default,
    the caller must then give one.

    A call outside `jit` pads the rows, so that similar sizes share a compiled program. Count rows
    with `pool.valid`, not with `kernel.size`.

    Args:
        kernel: The function that makes a kernel when the caller passes features.
        cost: 1, 2 or 3, if the time grows as n, n² or n³. The higher it is, the less padding.
        slots: Whether similar k share a program too. The function's k is then rounded up, and is
            the length of its result. Only the first `pool.k` picks count, as many as the caller
            asked for. To round in your own way, pass a function from k to that length.
        differentiable: Whether gradients may flow into `info`.
        reads_kernel: False if the data need only be checked, which compiles sooner.
        keywords: A `Real`, `PerRow` or `Static` for each further parameter. With
            `constraints=Constraints()` it takes quotas and budgets, which arrive in the pool.

    >>> import jax, jax.numpy as jnp
    >>> from jaxsel import extend
    >>> @extend.selector(power=extend.Real(1.0, above=0))
    ... def densest(kernel, pool, k, *, power):
    ...     density = (kernel.matrix() ** power).sum(axis=1)
    ...     return jax.lax.top_k(jnp.where(pool.candidates, density, -1), k)[1]
    >>> densest([[0], [1], [2], [9]], 1, power=2).indices.tolist()
    [1]
    """
    if cost not in (1, 2, 3):
        raise SelectionError(f"cost must be 1, 2 or 3, not {cost!r}.")

    def decorate(function: Callable[..., Any]) -> Selector:
        _check_declarations(function, keywords)
        rounding = slots if callable(slots) else coarse_slots if slots else None
        method = Method(function, keywords, cost, reads_kernel, rounding, differentiable)
        return Selector(method, kernel)

    if inspect.isfunction(kernel) and "pool" in inspect.signature(kernel).parameters:
        raise SelectionError("selector takes options first. Decorate with @extend.selector().")
    return decorate


def _check_declarations(function: Callable[..., Any], keywords: dict[str, Keyword]) -> None:
    """Refuse a declaration that is no `Keyword`, and a parameter that has no declaration."""
    for name, kind in keywords.items():
        if not isinstance(kind, Keyword):
            raise SelectionError(f"Declare {name} as extend.Real, PerRow or Static, not {kind!r}.")
    for parameter in list(inspect.signature(function).parameters.values())[3:]:
        if parameter.name not in (*keywords, "key") and parameter.kind != parameter.VAR_KEYWORD:
            raise SelectionError(
                f"Declare the parameter {parameter.name} of {function.__name__}, as in "
                f"@extend.selector({parameter.name}=extend.Real(1.0))."
            )
