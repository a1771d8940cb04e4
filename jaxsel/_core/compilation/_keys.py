"""Converting any JAX key to the default type, threefry, which is the only one that methods see."""

import jax

from ._programs import compiled

_THREEFRY = "threefry2x32"
_THREEFRY_TYPE = jax.random.key_dtype(_THREEFRY)


def as_threefry(key: jax.Array) -> jax.Array:
    """The key itself if it is of JAX's default type, and else a hash of it that is.

    With the "rbg" types, `vmap` draws every lane from the first key, and folding in a number twice
    may cancel.
    """
    return key if key.dtype == _THREEFRY_TYPE else _hashed(key)


@compiled()
def _hashed(key: jax.Array) -> jax.Array:
    hashed = jax.random.key(0, impl=_THREEFRY)
    for word in jax.random.key_data(key).ravel():
        hashed = jax.random.fold_in(hashed, word)
    return hashed
