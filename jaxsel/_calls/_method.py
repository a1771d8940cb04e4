"""`Method`: the function behind a public call, and what it declares about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._core.inputs import Keyword, Parameters, parameters_of
from .._core.operators import Bound

Settings = tuple[tuple[str, Any], ...]  # the static keywords of a call


@dataclass(frozen=True, eq=False)
class Method:
    """A function of an operator (the kernel on the valid rows) and a pool, and how to call it.

    Attributes:
        function: The function itself.
        keywords: The kind of each of its keyword arguments, which converts and checks it.
        cost: Its time grows as n to this power, which sets how far an eager call pads the rows.
            It is 0 if padding costs nothing. With None they are never padded.
        reads_kernel: False if the data need only be checked.
        slots: Rounds k up to the number of *slots* that the function is given, so that similar k
            share a program. It then reads the true k from `pool.k`. None leaves k as it is.
        differentiable: Whether a selection's `info` has a gradient.
        staged: Whether it is a series of compiled stages, which an eager call runs from Python.
        bind: Makes the operator from a kernel or a `Table` and the mask of valid rows, in place of
            the kernel's own way.
        takes_empty: Whether `compute_with` gives it the keyword `empty`: a mask of the rows with no
            content, or None if there can be none.
    """

    function: Callable[..., Any]
    keywords: Mapping[str, Keyword]
    cost: int | None = None
    reads_kernel: bool = True
    slots: Callable[[int], int] | None = None
    differentiable: bool = False
    staged: bool = False
    bind: Callable[[Any, Any], Bound] | None = None
    takes_empty: bool = False

    @property
    def compares_rows(self) -> bool:
        """Whether it compares all pairs of rows and takes no key, so that alike picks mean ties."""
        pairwise = self.reads_kernel and self.cost in (2, 3)
        return pairwise and "key" not in parameters_of(self.function)

    @property
    def is_ours(self) -> bool:
        return self.function.__module__.startswith("jaxsel.")

    @property
    def runs_callers_code(self) -> bool:
        """Whether the function, or a record that it is given, is the caller's own."""
        return not self.is_ours or any(isinstance(x, Parameters) for x in self.keywords.values())
