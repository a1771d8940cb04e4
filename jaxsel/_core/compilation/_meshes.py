"""Running on the caller's mesh of devices."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AxisType, NamedSharding, PartitionSpec, reshard

T = TypeVar("T")


def with_auto_axes(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function`, while tracing, with any explicit axes of the caller's mesh made automatic.

    XLA then places the arrays, so that no operation has to state its result's sharding. Results as
    long as the sharded rows come back sharded like them, and the rest replicated.
    """
    types = [jax.typeof(x) for x in jax.tree.leaves((args, kwargs)) if isinstance(x, jax.Array)]
    meshes = [*(x.sharding.mesh for x in types), jax.sharding.get_abstract_mesh()]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        with jax.sharding.use_abstract_mesh(next((m for m in meshes[::-1] if m.size), meshes[-1])):
            return function(*args, **kwargs)
    cuts = [cut for x in types for cut in zip(x.shape, x.sharding.spec, strict=True) if cut[1]]
    rows, names = min(cuts, key=lambda cut: cut[0], default=(1, None))

    def place(result: jax.Array) -> jax.Array:
        shards = math.prod(mesh.shape[name] for name in jax.tree.leaves(names))
        long = [i for i, size in enumerate(result.shape) if size >= rows and size % shards == 0]
        spec = PartitionSpec(*[None] * long[0], names) if long else PartitionSpec()
        return reshard(result, NamedSharding(mesh, spec))

    auto = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(auto):
        args, kwargs = jax.tree.map(
            lambda x: reshard(x, PartitionSpec()) if isinstance(x, jax.Array) else x, (args, kwargs)
        )
        results = function(*args, **kwargs)
    return jax.tree.map(place, results)


def with_unchecked_axes(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function`, while tracing, without the types that track the caller's `shard_map`.

    There JAX types each array by the mesh axes that it varies over, and a loop's state must keep
    its type. So the arguments are cast to "not varying", and the results back. That is sound since
    jaxsel sends nothing between the devices there: each result varies as the arguments do.
    """
    arrays = [x for x in jax.tree.leaves((args, kwargs)) if isinstance(x, jax.Array)]
    axes = frozenset().union(*(jax.typeof(x).mat.varying for x in arrays))
    if not axes:
        return function(*args, **kwargs)

    def unmarked(leaf: Any) -> Any:
        return _marked(_varying(leaf, axes), axes, False) if isinstance(leaf, jax.Array) else leaf

    args, kwargs = jax.tree.map(unmarked, (args, kwargs))
    return jax.tree.map(lambda x: _marked(x, axes, True), function(*args, **kwargs))


def _varying(array: jax.Array, axes: frozenset[str]) -> jax.Array:
    """The same numbers, typed as varying over all these mesh axes."""
    return jax.lax.pcast(array, tuple(axes - jax.typeof(array).mat.varying), to="varying")


# The identity, with a result that is typed as the same on every device. JAX has no such cast, and
# `check_vma=False` is for the caller's own `shard_map`, which cannot be nested over the same axes.
_cast = Primitive("unvarying")
_cast.def_abstract_eval(
    lambda x: jax.core.ShapedArray(x.shape, x.dtype, x.weak_type, sharding=x.sharding)
)
mlir.register_lowering(_cast, lambda _, x: [x])
_unvarying = custom_vmap(lambda array: _cast.bind(array))
_unvarying.def_vmap(lambda _, batched, array: (_unvarying(array), batched[0]))


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _marked(array: jax.Array, axes: frozenset[str], varying: bool) -> jax.Array:
    """The same numbers, typed as varying or not. JAX's own gradient would sum over the devices."""
    return _varying(array, axes) if varying else _unvarying(array)


def _marked_forward(array: Any, axes: frozenset[str], varying: bool) -> tuple[jax.Array, None]:
    return _marked(array.value, axes, varying), None


def _marked_backward(axes: frozenset[str], varying: bool, _: None, cotangent: Any) -> tuple[Any]:
    return (None if isinstance(cotangent, SymbolicZero) else _marked(cotangent, axes, not varying),)


_marked.defvjp(_marked_forward, _marked_backward, symbolic_zeros=True)


def shard_size(size: int) -> int:
    """A number of rows such that no run of that many, from the start, straddles two devices.

    The devices are those of the mesh of a compiled function's arguments.
    """
    mesh = jax.sharding.get_abstract_mesh()
    return size // math.gcd(size, math.prod(mesh.shape[name] for name in mesh.auto_axes))
