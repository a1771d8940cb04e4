"""Running a function at every point of a grid, with one compiled program.

The function takes one argument for each axis of the grid, and a *cell* is one combination of their
values. A *block* is a box of cells: a range of positions along each axis.

1. Choose a shape for the blocks, from a guess at the memory that one cell needs.
2. Compile the function for one block. If XLA reports that it needs more memory than is allowed,
   shrink the blocks and compile again.
3. Run the blocks, one on each device at a time. A short block is filled up with repeats, whose
   results are dropped.

Each axis of a block has its own `vmap`, so work that does not depend on an axis is done once for
all the cells along it.
"""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from threadpoolctl import ThreadpoolController

from .._core.compilation import SMALL_PROBLEM, limited_blas, longest_axis, quick_options
from .._core.status import SelectionError
from ._programs import fingerprint, remembered

Block = tuple[range, ...]  # positions along each axis

_MOST_CELLS = 128  # in a block, so that a long sweep reports as it goes
# In StableHLO, a call of LAPACK whose first operand has three axes or more.
_BATCHED_LAPACK = re.compile(r"custom_call @lapack_.* : \(tensor<(\d+x){3}")


class Untraceable(Exception):
    """The function cannot be compiled, so its cells must be run from Python, one at a time."""


class Axis(NamedTuple):
    """One axis of the grid: how many values it has, and how to get each."""

    size: int
    value: Callable[[int], Any]  # the cell's argument at a position: any pytree of arrays


def run_in_blocks(
    cell: Callable[..., Any],
    axes: Sequence[Axis],
    guess: float,
    budget: float,
    mesh: Mesh | None,
    pure: bool,
    light: bool,
) -> Iterator[tuple[Block, Any]]:
    """Evaluate `cell` over the grid, and yield each block with the results of its cells.

    The function is traced and compiled before this returns. The blocks run as they are asked for.
    Each leaf of a block's results is a NumPy array, with a leading axis for each axis of the grid.

    Args:
        cell: A function of one value from each axis.
        axes: The grid.
        guess: The bytes that one cell is expected to need.
        budget: The bytes that a block may take on its device.
        mesh: The devices to run on, or None for the first local one.
        pure: Whether `cell` is known to give the same program each time that it is traced. If not,
            it is traced twice, and `Untraceable` is raised if the programs differ, as when it draws
            from NumPy's generator.
        light: Whether a cell is quick if its arrays are small. On such arrays, XLA is then asked to
            compile sooner rather than to optimise.
    """
    options = quick_options(_values(axes)) if light and _is_small(axes) else None
    devices = np.array([jax.local_devices()[0]]) if mesh is None else mesh.devices.ravel()
    mesh = Mesh(devices, "blocks")
    sizes = [axis.size for axis in axes]
    most = min(budget // guess, _MOST_CELLS, -(-math.prod(sizes) // len(devices)))
    while True:
        shape = _block_shape(sizes, int(most))
        blocks = list(itertools.product(*map(_cut, sizes, shape)))
        program = _lowered(cell, axes, shape, mesh, pure).compile(options)
        memory = program.memory_analysis()
        needed = memory.temp_size_in_bytes + memory.argument_size_in_bytes
        needed += memory.output_size_in_bytes // mesh.size
        if needed <= budget:
            return _run(program, axes, shape, blocks, mesh)
        if math.prod(shape) == 1:
            raise SelectionError(
                f"One cell needs {needed / 1e9:.2g} GB, over memory_gb = {budget / 1e9:g}. "
                "Raise memory_gb, or use a smaller pool."
            )
        most = 0.9 * math.prod(shape) * budget / needed


def _block_shape(sizes: list[int], most: int) -> tuple[int, ...]:
    """The shape of a block of at most `most` cells, in a grid of shape `sizes`.

    From the last axis back, it takes whole axes while they fit, then one of several near-equal
    parts of the next axis, and a single position of each axis before that.
    """
    shape: list[int] = []
    for size in reversed(sizes):
        parts = -(-size // max(most, 1))
        shape.insert(0, -(-size // parts))
        most //= size
    return tuple(shape)


def _cut(size: int, width: int) -> list[range]:
    """`range(size)` in consecutive pieces of length `width`. The last may be shorter."""
    return [range(size)[first : first + width] for first in range(0, size, width)]


def _values(axes: Sequence[Axis]) -> list[Any]:
    """The arrays of the first cell's arguments."""
    return jax.tree.leaves([axis.value(0) for axis in axes])


def _is_small(axes: Sequence[Axis]) -> bool:
    return longest_axis(_values(axes)) <= SMALL_PROBLEM


def _lowered(
    cell: Callable[..., Any], axes: Sequence[Axis], shape: tuple[int, ...], mesh: Mesh, pure: bool
) -> Any:
    """The program that runs one block of this shape on each device, given `_arguments`."""
    # Each axis's value is passed as a list of its leaves, and rebuilt inside, since `vmap` has
    # rules of its own for sparse matrices.
    structures = [jax.tree.structure(axis.value(0)) for axis in axes]

    def function(*leaves: list[jax.Array]) -> Any:
        with jax.default_matmul_precision("highest"):
            return cell(*map(jax.tree.unflatten, structures, leaves))

    first = _arguments(axes, shape, [tuple(range(width) for width in shape)], mesh)

    def trace(in_turn: bool) -> jax.stages.Traced:
        mapped: Callable[..., Any] = function
        for place in reversed(range(len(axes))):
            # For a single value, vmap is only slower.
            mapped = _along(mapped, place, len(axes), in_turn or shape[place] == 1)

        def on_device(*leaves: list[jax.Array]) -> Any:
            result = mapped(*jax.tree.map(lambda leaf: leaf[0], leaves))
            return jax.tree.map(lambda leaf: leaf[None], result)

        spread: Callable[..., Any] = on_device
        if mesh.size > 1:
            cut = Spec("blocks")
            spread = jax.shard_map(spread, mesh=mesh, in_specs=cut, out_specs=cut, check_vma=False)
        return jax.jit(spread, out_shardings=NamedSharding(mesh, Spec())).trace(*first)

    traced = trace(in_turn=False)
    if not pure and fingerprint(traced) != fingerprint(trace(in_turn=False)):
        raise Untraceable
    lowered = remembered(traced, mesh).lower()
    # CPU devices share one pool of threads, on which batched LAPACK calls can wait for each other
    # for ever. So a program that has such a call loops over its cells, in place of `vmap`.
    if mesh.size > 1 and _BATCHED_LAPACK.search(lowered.as_text()):
        lowered = remembered(trace(in_turn=True), mesh).lower()
    return lowered


def _along(
    function: Callable[..., Any], place: int, count: int, in_turn: bool
) -> Callable[..., Any]:
    """`function`, mapped over the first axis of argument number `place` of its `count` arguments.

    With `in_turn` the map is a loop, `lax.map`, and otherwise `vmap`.
    """
    if not in_turn:
        return jax.vmap(function, [0 if i == place else None for i in range(count)])

    def loop(*leaves: Any) -> Any:
        before, after = leaves[:place], leaves[place + 1 :]
        return jax.lax.map(lambda value: function(*before, value, *after), leaves[place])

    return loop


def _arguments(
    axes: Sequence[Axis], shape: tuple[int, ...], blocks: Sequence[Block], mesh: Mesh
) -> list[list[jax.Array]]:
    """The compiled program's arguments, for at most one block on each device.

    For each axis of the grid, it gives the leaves of that axis's values, each stacked to the shape
    (devices, the block's length on the axis, ...). A short block repeats its last value, and spare
    devices repeat the last block.
    """
    blocks = [*blocks, *[blocks[-1]] * (mesh.size - len(blocks))]
    sharding = NamedSharding(mesh, Spec("blocks"))

    def place(width: int, *copies: Any) -> jax.Array:
        whole = np.stack(copies).reshape(mesh.size, width, *np.shape(copies[0]))
        return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

    arguments = []
    for axis, width, parts in zip(axes, shape, zip(*blocks, strict=True), strict=True):
        positions = [part[min(i, len(part) - 1)] for part in parts for i in range(width)]
        values = {i: jax.tree.leaves(axis.value(i)) for i in set(positions)}
        leaves = zip(*(values[i] for i in positions), strict=True)
        arguments.append([place(width, *copies) for copies in leaves])
    return arguments


def _run(
    program: Any, axes: Sequence[Axis], shape: tuple[int, ...], blocks: list[Block], mesh: Mesh
) -> Iterator[tuple[Block, Any]]:
    """Run the blocks, one on each device at a time, and yield each with its results on the host."""
    # Every CPU device calls LAPACK at once. With all its threads each, they would fight for cores.
    blas = ThreadpoolController().select(user_api="blas")
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    callers = sum(device.platform == "cpu" for device in mesh.local_devices)
    share = 1 if _is_small(axes) else max(threads // callers, 1) if callers > 1 else None
    for first in range(0, len(blocks), mesh.size):
        group = blocks[first : first + mesh.size]
        with limited_blas(share):
            results = jax.device_get(program(*_arguments(axes, shape, group, mesh)))
        for device, block in enumerate(group):
            part = device, *(slice(len(positions)) for positions in block)
            yield block, jax.tree.map(operator.itemgetter(part), results)
