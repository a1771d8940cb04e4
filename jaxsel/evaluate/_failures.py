"""Telling a cell that failed from a bug in the caller's code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._core.status import Status, warn

T = TypeVar("T")

# These come from a mistake in code, and not from the rows or the settings of one cell.
_BUGS = NameError, AttributeError, TypeError, ImportError, SyntaxError


def usable(status: Any) -> Any:
    return status <= Status.NOT_CONVERGED


@dataclass
class Failures:
    """The errors of one of the caller's functions, over a sweep.

    An error is raised if its type shows a bug, or if no call succeeds. Any other fails one cell.

    Attributes:
        subject: What to call the function in a warning.
        note: What to add to an error that is raised.
    """

    subject: str
    note: str = ""
    errors: dict[str, Exception] = field(default_factory=dict)  # the first with each message
    succeeded: bool = False

    def attempt(self, call: Callable[[], T], failed: T) -> T:
        """The result of `call`, or else `failed`."""
        try:
            result = call()
        except _BUGS as error:
            self._add_note(error)
            raise
        except Exception as error:
            self.errors.setdefault(f"{error} ({type(error).__name__})", error)
            return failed
        self.succeeded = True
        return result

    def report(self) -> None:
        """Once the calls have ended, raise the first error if all failed, and else warn."""
        for message, error in self.errors.items():
            if not self.succeeded:
                self._add_note(error)
                raise error
            warn(UserWarning(f"{self.subject} failed: {message}"))

    def _add_note(self, error: Exception) -> None:
        if self.note:
            error.add_note(self.note)
