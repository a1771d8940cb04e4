"""Sketched gradients of a model, as features (Holzmüller, Zaverkin, Kästner and Steinwart 2023).

Near its parameters θ a model f is linear in the features g(x) = ∇_θ f(θ, x), whose inner products
are its neural tangent kernel. They are too long to keep, so each is shortened as it is made, by a
count sketch (Charikar, Chen and Farach-Colton 2002):

1. Cut g into strips of `size` entries.
2. Rotate each strip by a random offset, and give each entry a random sign.
3. Add the strips.

Two entries share a bucket with probability at most 1 / size. So the product of two sketches is
unbiased for g · g', with a variance of at most 2 ‖g‖² ‖g'‖² / size. With several outputs, their
sketches are laid end to end and sketched again, which at most about doubles that variance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import GetAttrKey, KeyPath, PyTreeDef

from .._calls import Adapter
from .._core.compilation import compiled
from .._core.inputs import as_array, as_count, as_key, as_real, is_sparse, on_device
from .._core.numerics import in_blocks
from .._core.status import SelectionError


def gradient_features(
    apply: Callable[[Any, Any], Any], params: Any, inputs: Any, *, key: jax.Array, size: int = 512
) -> jax.Array:
    """A random sketch of each row's gradient of `apply(params, row)`, shape (n, size).

    The product of two rows estimates that of their gradients, summed over the outputs. It is
    unbiased, and errs by about 1 / √size of the product of their lengths. Only a few rows'
    gradients are held at a time. Each row takes one backward pass for each output.

    Args:
        apply: The model's output for one row: a number, or an array or a pytree of several.
        params: Any pytree, such as an equinox module. The gradient is by its floating-point
            arrays, and by Python floats in its dicts, lists and tuples. The rest is held fixed.
        inputs: An array with a row for each item, or a dict or a tuple of such arrays.
        key: A JAX key. Features are comparable only if they were made with the same key and size.
        size: The number of features.

    >>> import jax, jax.numpy as jnp
    >>> def line(params, x):
    ...     return params["slope"] @ x + params["offset"]
    >>> params = {"slope": jnp.ones(2), "offset": 0.0}
    >>> features = gradient_features(line, params, [[1.0, 2.0], [3.0, 0.0]], key=jax.random.key(0))
    >>> (features @ features.T).tolist()    # x · x' + 1
    [[6.0, 4.0], [4.0, 10.0]]
    """
    if not callable(apply):
        raise SelectionError(f"apply must be a function of the parameters and one row: {apply!r}.")
    layout, weights, buffers = _partition(params)
    size, rows = as_count(size, "size", minimum=1), _as_rows(inputs)
    count, key = len(jax.tree.leaves(rows)[0]), as_key(key)
    adapter = Adapter(count, (weights, buffers, rows, key), cost=1)
    rows = adapter.pad(rows)
    return adapter.restore(
        _sketched_gradients(apply, layout, size, weights, buffers, rows, count, key)
    )


class _Layout(NamedTuple):
    """The static part of a pytree of parameters."""

    structure: PyTreeDef
    settings: tuple[tuple[int, Any], ...]  # leaves that are no arrays, each with its position


Leaves = dict[int, Any]  # some leaves of a pytree, by position


def _partition(params: Any) -> tuple[_Layout, Leaves, Leaves]:
    """Split `params` into its static layout, the leaves to differentiate by, and other arrays."""
    leaves, structure = jax.tree.flatten_with_path(params)
    weights: Leaves = {}
    buffers: Leaves = {}
    settings: Leaves = {}
    for position, (path, leaf) in enumerate(leaves):
        if isinstance(leaf, jax.Array | np.ndarray | np.generic):
            (weights if jnp.issubdtype(leaf.dtype, jnp.floating) else buffers)[position] = leaf
        else:
            # A float that is an attribute of a module is a setting, such as a rate of dropout.
            is_attribute = bool(path) and isinstance(path[-1], GetAttrKey)
            (weights if isinstance(leaf, float) and not is_attribute else settings)[position] = leaf
    if not any(np.size(weight) for weight in weights.values()):
        raise SelectionError(
            "params holds no floating-point array, so there is nothing to differentiate by. "
            "Pass the model's weights as params, and let apply take them as its first argument."
        )
    return _Layout(structure, tuple(settings.items())), weights, buffers


def _as_rows(inputs: Any) -> Any:
    """`inputs` as a pytree of JAX arrays with equally many rows. Integers stay integers."""

    def convert(path: KeyPath, table: Any) -> jax.Array:
        name = f"inputs{jax.tree_util.keystr(path)}"
        if is_sparse(table):
            raise SelectionError(f"{name} is sparse. Pass dense parts of it, all with one key.")
        array = as_array(table)
        return on_device(array if array.dtype.kind in "biufV" else as_real(table, name))

    rows = jax.tree.map_with_path(
        convert, inputs, is_leaf=lambda node: isinstance(node, list) or is_sparse(node)
    )
    shapes = [leaf.shape for leaf in jax.tree.leaves(rows)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise SelectionError(f"inputs must have one row for each item, but has shapes {shapes}.")
    return rows


@compiled("apply", "layout", "size", ours=False)
def _sketched_gradients(
    apply: Callable[[Any, Any], Any],
    layout: _Layout,
    size: int,
    weights: Leaves,
    buffers: Leaves,
    rows: Any,
    count: int,
    key: jax.Array,
) -> jax.Array:
    """Each row's sketched gradient by `weights`, shape (n, size), a block of rows at a time.

    `layout`, `weights` and `buffers` are the three parts of the parameters, from `_partition`.
    The rows after the first `count` are padding, at which the model may be undefined. So the last
    real row stands in for them.
    """

    def outputs(weights: Leaves, row: Any) -> jax.Array:
        leaves = {**dict(layout.settings), **buffers, **weights}
        params = layout.structure.unflatten(leaves[i] for i in range(len(leaves)))
        return ravel_pytree(apply(params, row))[0]

    def forward(index: jax.Array | int) -> tuple[jax.Array, Callable[[jax.Array], Any]]:
        row = jax.tree.map(lambda table: table[jnp.minimum(index, count - 1)], rows)
        return jax.vjp(lambda weights: outputs(weights, row), weights)

    output, activations = jax.eval_shape(forward, 0)
    if not (output.size and jnp.issubdtype(output.dtype, jnp.floating)):
        raise SelectionError(
            f"apply must return real numbers, but gave {output.size} of type {output.dtype}. "
            "For a classifier, return its logits."
        )
    length = sum(weight.size for weight in weights.values())
    first, second = jax.random.split(key)
    shorten, merge = _sketch(first, length, size), _sketch(second, output.size * size, size)

    def features(index: jax.Array) -> jax.Array:
        _, pull_back = forward(index)

        def of_output(number: jax.Array) -> jax.Array:
            gradient = pull_back(jax.nn.one_hot(number, output.size, dtype=output.dtype))
            return shorten(ravel_pytree(gradient)[0])

        return merge(jax.lax.map(of_output, jnp.arange(output.size)).ravel())

    entries_per_row = (
        length + output.size * size + sum(x.size for x in jax.tree.leaves(activations))
    )
    return in_blocks(jax.vmap(features), len(jax.tree.leaves(rows)[0]), entries_per_row)


def _sketch(key: jax.Array, length: int, size: int) -> Callable[[jax.Array], jax.Array]:
    """A count sketch: a random linear map from `length` entries to `size`, in at least float32."""
    strips = -(-length // size)
    first, second = jax.random.split(key)
    offsets = jax.random.randint(first, (strips, 1), 0, size)
    columns = (jnp.arange(size)[None] + offsets) % size
    flipped = jax.random.bernoulli(second, shape=(strips, size))

    def sketch(vector: jax.Array) -> jax.Array:
        table = jnp.pad(vector, (0, strips * size - length)).reshape(strips, size)
        table = jnp.take_along_axis(table, columns, axis=1, mode="promise_in_bounds")
        wide = jnp.float64 if vector.dtype == jnp.float64 else jnp.float32
        return jnp.where(flipped, -table, table).sum(axis=0, dtype=wide)

    return sketch
