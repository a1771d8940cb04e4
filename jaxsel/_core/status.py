"""Faults that depend on values, carried out of compiled code as data.

Compiled code cannot raise. So each check is made with `require`, which gives a `Diagnosis`, and `|`
joins those in order. The diagnosis travels with the result, as its `status`. An eager call ends
with `report`, which raises or warns for the first check that failed.
"""

import enum
import sys
import warnings
from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .records import record, static
from .tracing import is_traced, namespace

T = TypeVar("T")


class Status(enum.IntEnum):
    """How a selection ended. All but the first two leave it empty."""

    OK = 0
    NOT_CONVERGED = 1
    """The solver stopped short of `tol`. The selection is usable."""
    TOO_FEW_CANDIDATES = 2
    """Fewer than k rows are valid and unlabelled."""
    NOT_FINITE = 3
    """A valid row holds NaN or infinity."""
    INVALID_ARGUMENT = 4
    """A keyword or an index is out of range."""
    INVALID_KERNEL = 5
    """A Gram matrix is clearly asymmetric or indefinite."""
    RANK_TOO_LOW = 6
    """The kernel's rank is below k, so the k-DPP does not exist."""
    TOO_MANY_ITEMS = 7
    """A variable-size DPP drew more than `max_size` items."""
    OUT_OF_PRECISION = 8
    """The problem is beyond the range or precision of its floating-point type."""


class SelectionError(ValueError):
    """Input that jaxsel refuses. The message names the cause and a way out."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance."""


@record
class Diagnosis:
    """The first of a list of checks to fail, if any did. `a | b` joins two lists.

    A check that only warns gives way to a later one that finds a fault.
    """

    # The position in `checks`, counted from 1, or 0 if all passed; then two integers for the
    # message. They share an array because XLA compiles a loop for each.
    code: Any
    checks: tuple[tuple[Status, Any], ...] = static()  # each one's status and message, if it fails

    def __or__(self, later: "Diagnosis") -> "Diagnosis":
        if not (self.checks and later.checks):
            return self if self.checks else later
        xp = namespace(self, later)
        if xp is np and self.code.ndim == later.code.ndim == 1 and not later.code[0]:
            return Diagnosis(self.code, self.checks + later.checks)
        shift = np.array([len(self.checks), 0, 0], np.int32)
        shifted = xp.where(later.code[..., :1] > 0, later.code + shift, 0)
        stands = self.code[..., 0] > 0
        if any(status <= Status.NOT_CONVERGED for status, _ in self.checks):
            stands = stands & (later.usable | ~self.usable)
        code = xp.where(stands[..., None], self.code, shifted)
        return Diagnosis(code, self.checks + later.checks)

    @property
    def status(self) -> Any:
        """The `Status` of the first check that failed, or OK, as an int32."""
        statuses = [Status.OK, *(status for status, _ in self.checks)]
        return namespace(self).array(statuses, np.int32)[self.code[..., 0]]

    @property
    def usable(self) -> Any:
        """Whether the result may be used: no check failed, or those that did only warn."""
        return self.status <= Status.NOT_CONVERGED

    def unworded(self) -> "Diagnosis":
        """A copy with no messages. Some quote n, and would keep sizes from sharing a program."""
        return Diagnosis(self.code, tuple((status, "") for status, _ in self.checks))

    def worded_like(self, first: "Diagnosis") -> "Diagnosis":
        """A copy with the messages put back, for checks that began with `first.unworded()`."""
        return Diagnosis(self.code, first.checks + self.checks[len(first.checks) :])

    def excused(self, condition: jax.Array) -> "Diagnosis":
        """The same checks, all passed where `condition` holds."""
        return Diagnosis(jnp.where(condition, 0, self.code), self.checks)

    def blank(self, tree: T) -> T:
        """`tree`, with NaN in all its floating-point arrays unless the result is `usable`."""
        usable, xp = self.usable, namespace(self, tree)

        def blank_leaf(leaf: jax.Array) -> jax.Array:
            real = jnp.issubdtype(leaf.dtype, jnp.floating)
            # A product, so that gradients are NaN too and not a plausible zero.
            return leaf * xp.where(usable, 1, np.nan).astype(leaf.dtype) if real else leaf

        return jax.tree.map(blank_leaf, tree)

    def report(self) -> None:
        """Raise the first failure in a batch; failing that, give its first warning."""
        code = np.asarray(self.code)
        failed = code[..., 0]
        if not failed.any():
            return
        found: list[Warning] = []
        for lane in np.argwhere(failed).tolist():
            status, template = self.checks[failed[*lane] - 1]
            message = template.format(*code[*lane][1:])
            message = f"At batch position {lane}: {message}" if lane else message
            if status > Status.NOT_CONVERGED:
                raise SelectionError(message)
            found.append((UserWarning if status == Status.OK else ConvergenceWarning)(message))
        warn(found[0])


class Checkable:
    """A result that carries the checks on its call, since a traced call cannot raise."""

    _diagnosis: Diagnosis

    def check(self) -> Self:
        """Raise or warn as an eager call would have, after `jit` or `vmap`. Returns `self`."""
        self._diagnosis.report()
        return self


class WithStatus(Checkable):
    """A result whose `status` is not a field, but is read from its checks."""

    @property
    def status(self) -> jax.Array:
        """An integer that compares equal to a member of `Status`."""
        return self._diagnosis.status


def reported(result: T, diagnosis: Diagnosis | None = None) -> T:
    """`result`, after a `report` of the diagnosis, by default its own, unless either is traced."""
    diagnosis = result._diagnosis if diagnosis is None else diagnosis  # type: ignore[attr-defined]
    if not is_traced(result, diagnosis):
        diagnosis.report()
    return result


def healthy() -> Diagnosis:
    """The diagnosis of no checks, which reports nothing."""
    return Diagnosis(np.zeros(3, np.int32), ())


def require(holds: ArrayLike, status: Status, message: Any, *numbers: ArrayLike) -> Diagnosis:
    """One check, which fails with `status` and `message` unless `holds` is true.

    `message` may refer to two integer `numbers` as {0} and {1}. It is a string, or anything else
    that is hashable and has a `format` for them. With the status OK, a failed check only warns.
    """
    xp = namespace(holds, numbers)
    if xp is np and holds:
        return Diagnosis(np.zeros(3, np.int32), ((status, message),))
    code = xp.array([1, *numbers, 0, 0][:3], np.int32)
    return Diagnosis(xp.where(holds, 0, code), ((status, message),))


def check_solver(
    objective: jax.Array, converged: jax.Array, steps: jax.Array, max_steps: int, remedy: str
) -> Diagnosis:
    """The checks that an iterative solver's `objective` is finite, and that it `converged`.

    `remedy` is a sentence that says what makes its problem better conditioned.
    """
    precision = f"{objective.dtype}. {remedy}, or turn on jax_enable_x64 and pass float64 data."
    return (
        require(
            jnp.isfinite(objective), Status.OUT_OF_PRECISION, f"The problem is beyond {precision}"
        )
        | require(
            converged | (steps < max_steps),
            Status.NOT_CONVERGED,
            "The solver did not converge in {0} steps. The result is usable; for a better one, "
            "raise max_steps.",
            steps,
        )
        | require(
            converged,
            Status.NOT_CONVERGED,
            f"The solver did not converge to tol, though the result is usable. After {{0}} steps "
            f"it was at the limit of {precision}",
            steps,
        )
    )


def warn(warning: Warning) -> None:
    """Warn, pointing at the first line outside this package."""
    package = str(Path(__file__).parents[1])
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
