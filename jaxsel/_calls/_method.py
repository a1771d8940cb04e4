"""What a method declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._core.inputs import Keyword, Parameters, parameters_of
from .._core.operators import Bound

Settings = tuple[tuple[str, Any], ...]  # the static keywords of a call


@dataclass(frozen=True, eq=False)
class Method:
    """A function of an operator and a pool, and what it takes.

    Attributes:
        cost: Its time grows as n to this power. None never pads the rows.
        reads_kernel: False if the data need only be checked.
        slots: Rounds k up, if similar k may share a program.
        staged: Whether it is a series of compiled stages, which an eager call runs from Python.
        bind: Makes its operator of a kernel or a `Table`, in place of the kernel's own `bind`.
    """

    function: Callable[..., Any]
    keywords: Mapping[str, Keyword]
    cost: int | None = None
    reads_kernel: bool = True
    slots: Callable[[int], int] | None = None
    differentiable: bool = False
    staged: bool = False
    bind: Callable[[Any, Any], Bound] | None = None

    @property
    def compares_rows(self) -> bool:
        """Whether it weighs every pair of rows, and with no draw, so that alike picks are ties."""
        pairwise = self.reads_kernel and self.cost in (2, 3)
        return pairwise and "key" not in parameters_of(self.function)

    @property
    def is_ours(self) -> bool:
        return self.function.__module__.startswith("jaxsel.")

    @property
    def runs_callers_code(self) -> bool:
        return not self.is_ours or any(isinstance(x, Parameters) for x in self.keywords.values())
