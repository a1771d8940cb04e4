"""Telling a call that failed on one split or setting from a bug in the caller's code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._core.status import Status, warn

T = TypeVar("T")

# These come from a mistake in code, and not from the rows or the settings of one cell.
_BUGS = NameError, AttributeError, TypeError, ImportError, SyntaxError


def usable(status: Any) -> Any:
    """Whether each `Status` comes with picks: true for OK and NOT_CONVERGED."""
    return status <= Status.NOT_CONVERGED


@dataclass
class Failures:
    """The errors that one of the caller's selectors or estimators raises during an experiment.

    An error is raised again if its type shows a bug, or in the end if no call succeeded. Any other
    error only loses the scores of that call, and becomes a warning.

    Attributes:
        subject: What to call the function in a warning.
        note: What to add to an error that is raised.
        errors: The first error with each message.
        succeeded: Whether any call has returned.
    """

    subject: str
    note: str = ""
    errors: dict[str, Exception] = field(default_factory=dict)
    succeeded: bool = False

    def attempt(self, call: Callable[[], T], failed: T) -> T:
        """The result of `call()`, or `failed` if it raises an error that shows no bug."""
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
