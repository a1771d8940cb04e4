"""`Adapter`: the padding, cutting back and placing that surround a public call's arithmetic.

JAX compiles a program for each shape, and runs it where its arguments are. So an eager call on one
device does three things in NumPy, none of which compiles anything:

1. It pads the caller's n rows to a size that similar n share.
2. After the arithmetic, it cuts the padding off the result.
3. It puts the result on the device that the data is committed to, if there is one.

A call that is traced, or whose data spans several devices, does none of them. Nothing outside
`_calls` needs to tell the two kinds apart for these steps.

In a record, the marks of `_core/records.py` say which fields have an entry for each row. An array
outside any record is taken to have one along its first axis.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import PartitionSpec

from .._core.compilation import pad_array, pad_rows, padded_size
from .._core.records import Mark, map_marked
from .._core.tracing import is_eager, is_sharded
from .._neighbors import one_call

T = TypeVar("T")


class Adapter:
    """The steps around one call. `Call` adds a kernel, masks and keywords to them.

    Args:
        size: The caller's n.
        inputs: A pytree of all the call's arrays.
        cost: The time grows as n to this power, which sets how far the rows are padded. With None
            they are not.

    Attributes:
        size: The caller's n.
        rows: The padded n.
        eager: Whether nothing is traced, so that faults can be raised.
        on_host: Whether the call is eager and on one device.
        device: The device that such a call's data is committed to, or None.
    """

    def __init__(self, size: int, inputs: Any, cost: int | None = None) -> None:
        leaves = jax.tree.leaves(inputs)
        self.eager = is_eager(leaves)
        self.on_host = self.eager and not is_sharded(leaves)
        arrays = (x for x in leaves if self.on_host and isinstance(x, jax.Array))
        self.device, self.size = next((x.device for x in arrays if x.committed), None), size
        self.rows = padded_size(size, cost, leaves) if self.on_host and cost is not None else size

    @contextlib.contextmanager
    def on_device(self) -> Iterator[None]:
        """A context for an eager call, in which host arrays go to the data's device."""
        device = jax.default_device.value
        # The default device is part of a program's key, so it is set only if it has to change.
        if self.device not in (None, device or jax.local_devices()[0]):
            device = self.device
        with one_call(), jax.default_device(device), jax.transfer_guard_host_to_device("allow"):
            yield

    def pad(self, tree: Any, axes: tuple[int, ...] = (0,)) -> Any:
        """Records and arrays with zeros in the added rows. `axes` are the arrays' axes of rows."""

        def padded(node: Any) -> Any:
            if is_dataclass(node):
                return pad_rows(node, self.size, self.rows)
            return pad_array(node, axes, self.size, self.rows)

        return tree if self.rows == self.size else jax.tree.map(padded, tree, is_leaf=is_dataclass)

    def fetch(self, tree: T) -> T:
        """The arrays as NumPy's if the call is `on_host`, so that work on them compiles nothing."""
        return jax.device_get(tree) if self.on_host else tree

    def place(self, tree: Any) -> Any:
        """The arrays as JAX's on the data's device, if the call is `on_host`."""
        return jax.device_put(tree, self.device) if self.on_host else tree

    def restore(self, result: T, slots: int | None = None) -> T:
        """A result as the caller gets it: with n rows, and on the data's device.

        Its per-pick fields are cut to the length `slots`, if that is given. A row number in the
        padding becomes n, which stands for no row.
        """

        def cut(array: Any, mark: Mark) -> Any:
            if not (mark.row_axes or mark.per_pick):
                return array
            ends = (self.size if axis in mark.row_axes else None for axis in range(array.ndim))
            array = np.asarray(array)[tuple(map(slice, ends))]
            array = array.clip(max=self.size) if mark.holds_rows else array
            return array[:slots] if mark.per_pick else array

        def restored(node: Any) -> Any:
            if is_dataclass(node):
                return map_marked(cut, node)
            return cut(node, Mark((0,))) if node.ndim else node

        if self.on_host and (self.rows > self.size or slots):
            return self.place(jax.tree.map(restored, result, is_leaf=is_dataclass))
        return result if self.device is None else self.place(result)

    def on_every_host(self, result: T) -> T:
        """An eager result, with any array that spans several hosts copied whole to each of them.

        Python sees only its own host's shards, so it could not read a mask or a list otherwise.
        """

        def whole(array: Any) -> Any:
            if not isinstance(array, jax.Array) or array.is_fully_addressable:
                return array
            return jax.device_put(array, array.sharding.update(spec=PartitionSpec()))  # type: ignore[attr-defined]

        return jax.tree.map(whole, result) if self.eager and not self.on_host else result
