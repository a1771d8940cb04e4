"""Compiling: jaxsel's `jit`, the padding that lets calls share programs, and limits on memory.

It also has the rules for derivatives and for meshes of devices, and the workarounds for XLA.
"""

from ._blas import SMALL_PROBLEM, limited_blas
from ._buckets import (
    coarse_slots,
    fine_slots,
    has_unmarked,
    pad_array,
    pad_rows,
    padded_size,
    placed_like,
    round_up,
    trim_rows,
)
from ._gradients import tangent, with_derivative, without_derivative
from ._keys import as_threefry
from ._memory import OverLimit, reserve
from ._meshes import shard_size
from ._programs import REHEARSAL, compiled, numerical_settings, sends_to_device, stage
from ._xla import (
    behind_barrier,
    entry,
    largest,
    longest_axis,
    peak_along,
    quick_options,
    running_totals,
    top_along_rows,
)
