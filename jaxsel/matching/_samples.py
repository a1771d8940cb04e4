"""One Gaussian kernel over several samples, whose rows are stacked one sample after another."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._calls import Adapter
from .._core.inputs import Features, naming_gaps, stack_samples
from .._core.operators import Bound, Kernel, Operator, bind, row_sums
from .._core.records import unsized, with_fields
from .._core.status import Status, healthy, require
from ..kernels import Gaussian, default_bandwidth

_NAMES = "the first sample", "the second sample", "points"


class Samples(Kernel):
    """The kernel, with the row at which each sample ends, shape (samples,).

    The default bandwidth is the one that `Gaussian` would give the first sample alone.
    """

    stacked: Gaussian
    ends: np.ndarray = unsized()

    @property
    def size(self) -> int:
        return self.stacked.size

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        kernel, checks = self.stacked, healthy()
        masks = rows_of_each(self.ends, self.size)
        faulty = row_sums(lambda x: ~jnp.isfinite(x), kernel.features) > 0
        for name, mask in zip(_NAMES, masks, strict=False):
            checks |= require(
                ~jnp.any(faulty & mask),
                Status.NOT_FINITE,
                f"Row {{0}} of {name} holds NaN or infinity, or a number too large for "
                f"{kernel.features.dtype}. Repair it, or leave it out.",
                jnp.argmax(faulty & mask) - jnp.argmax(mask),
            )
        if kernel.bandwidth is None:
            kernel = with_fields(kernel, bandwidth=default_bandwidth(kernel, masks[0]))
        bound = bind(kernel, valid)
        return bound._replace(diagnosis=checks | bound.diagnosis)


def rows_of_each(ends: Any, size: int) -> list[jax.Array]:
    """A mask of each sample's rows, shape (size,), given the rows at which the samples end."""
    sample = jnp.sum(jnp.arange(size)[:, None] >= ends, axis=1)
    return [sample == number for number in range(len(ends))]


def joint_kernel(samples: Sequence[Features], bandwidth: float | jax.Array | None) -> Samples:
    """The kernel of these samples, on the device that they are on."""
    rows, sizes = stack_samples(samples, _NAMES)
    adapter = Adapter(sum(sizes), samples)
    kernel = Gaussian(rows, bandwidth)
    kernel = kernel if adapter.device is None else adapter.place(kernel)
    return Samples(kernel, np.cumsum(sizes, dtype=np.int32))


def naming_their_gaps(samples: Sequence[Features]) -> AbstractContextManager[None]:
    """A context in which a gap in any of the samples is refused with its column's name."""
    return naming_gaps(dict(zip(_NAMES, samples, strict=False)))
