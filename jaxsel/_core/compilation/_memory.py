"""The memory limit: work that would exceed JAXSEL_MEMORY_LIMIT_GB is refused before it starts."""

import math
import os

import numpy as np

from ..status import SelectionError

_LIMIT = "JAXSEL_MEMORY_LIMIT_GB"
_DEFAULT_LIMIT = "8"


class OverLimit(SelectionError):
    """A refusal for want of memory. A caller that knows the cause better may change `way_out`."""

    def __init__(self, need: str, way_out: str) -> None:
        super().__init__(need, way_out)
        self.need, self.way_out = need, way_out

    def __str__(self) -> str:
        advice = f"Or raise the limit with the environment variable {_LIMIT}."
        return f"{self.need} {self.way_out} {advice}"


def memory_limit() -> str:
    """The limit in gigabytes, as the caller wrote it."""
    return os.environ.get(_LIMIT, _DEFAULT_LIMIT)


def reserve(
    copies: int, shape: tuple[int, ...], dtype: np.dtype, purpose: str, way_out: str
) -> None:
    """Raise `OverLimit` if `copies` arrays of this shape and type would exceed the memory limit.

    Nothing is allocated or held. The message names the work as `purpose`, and advises `way_out`.
    """
    setting = memory_limit()
    try:
        limit = float(setting)
    except ValueError:
        raise SelectionError(f"{_LIMIT} must be a number of gigabytes, not {setting!r}.") from None
    needed = copies * math.prod(shape) * dtype.itemsize / 1e9
    if needed > limit:
        amount = f"{needed:,.0f}" if needed >= 10 else f"{needed:.2g}"
        raise OverLimit(
            f"{purpose} needs about {amount} GB of memory for arrays of "
            f"{' × '.join(map(str, shape))}, over the limit of {limit:g} GB.",
            way_out,
        )
