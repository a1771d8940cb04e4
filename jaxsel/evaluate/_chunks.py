"""A function over a grid of cells: compiled once, and run a block of cells at a time.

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

from .._core.compilation import SMALL_PROBLEM, limited_blas, longest_axis
from .._core.status import SelectionError
from ._programs import fingerprint, remembered

Block = tuple[range, ...]  # positions along each axis

_MOST_CELLS = 128  # in a block, so that a long sweep reports as it goes
# In StableHLO, a call of LAPACK whose first operand has three axes or more.
_BATCHED_LAPACK = re.compile(r"custom_call @lapack_.* : \(tensor<(\d+x){3}")


class Untraceable(Exception):
    """The function has to run a cell at a time."""


class Axis(NamedTuple):
    size: int
    value: Callable[[int], Any]  # the cell's argument at a position: any pytree of arrays


def run_in_blocks(
    cell: Callable[..., Any],
    axes: Sequence[Axis],
    guess: float,
    budget: float,
    mesh: Mesh | None,
    pure: bool,
) -> Iterator[tuple[Block, Any]]:
    """Each block, and its cells' results. `guess` is a cell's bytes, and `budget` a device's.

    The function is traced and compiled before this returns. Unless it is known to be `pure`, it is
    refused if it gives another program each time, as when it draws from NumPy's generator.
    """
    devices = np.array([jax.local_devices()[0]]) if mesh is None else mesh.devices.ravel()
    mesh = Mesh(devices, "blocks")
    sizes = [axis.size for axis in axes]
    most = min(budget // guess, _MOST_CELLS, -(-math.prod(sizes) // len(devices)))
    while True:
        shape = _block_shape(sizes, int(most))
        blocks = list(itertools.product(*map(_cut, sizes, shape)))
        program = _compile(cell, axes, shape, mesh, pure)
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
    """At most that many cells: whole axes from the last one back, then even parts of one."""
    shape: list[int] = []
    for size in reversed(sizes):
        parts = -(-size // max(most, 1))
        shape.insert(0, -(-size // parts))
        most //= size
    return tuple(shape)


def _cut(size: int, width: int) -> list[range]:
    return [range(size)[first : first + width] for first in range(0, size, width)]


def _compile(
    cell: Callable[..., Any], axes: Sequence[Axis], shape: tuple[int, ...], mesh: Mesh, pure: bool
) -> Any:
    # Passed as bare leaves, since vmap has rules of its own for sparse matrices.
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
    # for ever.
    if mesh.size > 1 and _BATCHED_LAPACK.search(lowered.as_text()):
        lowered = remembered(trace(in_turn=True), mesh).lower()
    return lowered.compile()


def _along(
    function: Callable[..., Any], place: int, count: int, in_turn: bool
) -> Callable[..., Any]:
    """Map over one of `count` arguments, all values at once or one after another."""
    if not in_turn:
        return jax.vmap(function, [0 if i == place else None for i in range(count)])

    def loop(*leaves: Any) -> Any:
        before, after = leaves[:place], leaves[place + 1 :]
        return jax.lax.map(lambda value: function(*before, value, *after), leaves[place])

    return loop


def _arguments(
    axes: Sequence[Axis], shape: tuple[int, ...], blocks: Sequence[Block], mesh: Mesh
) -> list[list[jax.Array]]:
    """A block for each device. Repeats fill up what is short."""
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
    # Every CPU device calls LAPACK at once. With all its threads each, they would fight for cores.
    blas = ThreadpoolController().select(user_api="blas")
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    callers = sum(device.platform == "cpu" for device in mesh.local_devices)
    small = longest_axis(jax.tree.leaves([axis.value(0) for axis in axes])) <= SMALL_PROBLEM
    share = 1 if small else max(threads // callers, 1) if callers > 1 else None
    for first in range(0, len(blocks), mesh.size):
        group = blocks[first : first + mesh.size]
        with limited_blas(share):
            results = jax.device_get(program(*_arguments(axes, shape, group, mesh)))
        for device, block in enumerate(group):
            part = device, *(slice(len(positions)) for positions in block)
            yield block, jax.tree.map(operator.itemgetter(part), results)
