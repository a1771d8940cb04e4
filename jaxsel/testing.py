"""The contract of a selector, as a check for the caller's own."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ._core.results import Selection
from ._core.status import SelectionError, Status

__all__ = ["check_selector"]

_SIZE, _WIDTH, _K = 30, 6, 5
_PADDING = 7
_KEYS = 8  # so that a random selector cannot pass by luck

_Run = Callable[..., Selection[Any]]


def check_selector(selector: Callable[..., Any]) -> None:
    """Raise `AssertionError`, naming the rule, if a selector breaks one that the built-ins keep.

    It is called on generated pools of a few dozen rows, with a key. Bind any other argument that it
    needs with `functools.partial`, or in a function that also sees the data.

    >>> import jaxsel
    >>> def first(data, k, *, key=None, labeled=None, valid=None):
    ...     return list(range(k))
    >>> jaxsel.testing.check_selector(first)
    Traceback (most recent call last):
    AssertionError: The selector breaks this rule: It returns a Selection of k distinct rows. ...
    """
    features = np.random.default_rng(0).normal(size=(_SIZE, _WIDTH)).astype(np.float32)

    def run(data: Any, k: int = _K, seed: Any = 0, **masks: Any) -> Selection[Any]:
        return selector(data, k, key=jax.random.key(seed), **masks)

    with _rule("It takes (data, k, *, key, labeled, valid)."):
        inspect.signature(selector).bind(features, _K, key=None, labeled=None, valid=None)
    # Each check's docstring states its rule, and is quoted in the error.
    for check in (_result, _repeats, _labeled, _padding, _copies, _refusals, _jit, _vmap):
        with _rule(check.__doc__):
            check(run, features.copy())


@contextlib.contextmanager
def _rule(rule: str | None) -> Iterator[None]:
    """A context that turns any error into an `AssertionError` that quotes `rule`."""
    try:
        yield
    except Exception as error:
        found = f"{type(error).__name__}: {error}"
        raise AssertionError(f"The selector breaks this rule: {rule} {found}") from error


def _expect(holds: Any, found: str) -> None:
    if not holds:
        raise AssertionError(found)


def _picks(selection: Any, allowed: Any, k: int = _K) -> list[int]:
    """A selection's indices, checked to be k distinct rows of `allowed`, with a usable status."""
    _expect(isinstance(selection, Selection), f"it returned a {type(selection).__name__}.")
    picks = selection.indices.tolist()
    _expect(selection.status <= Status.NOT_CONVERGED, f"its status is {selection.status}.")
    _expect(len(picks) == len(set(picks)) == k, f"it picked {picks} for k = {k}.")
    _expect(set(picks) <= set(allowed), f"it picked {picks}, which are not all candidates.")
    return picks


def _same(first: Any, second: Any) -> None:
    _expect(np.array_equal(first, second), f"it picked {first} and {second}.")


def _result(run: _Run, features: np.ndarray) -> None:
    """It returns a Selection of k distinct rows."""
    for k in (_K, 1, 0):
        _picks(run(features, k), range(_SIZE), k)


def _repeats(run: _Run, features: np.ndarray) -> None:
    """The same arguments give the same picks, and are left as they were."""
    before = features.copy()
    _same(run(features).indices, run(features).indices)
    _expect(np.array_equal(features, before), "it changed the data.")


def _labeled(run: _Run, features: np.ndarray) -> None:
    """It never picks a labelled row, given as indices or as a mask."""
    labeled: list[int] = []
    while len(labeled) < _SIZE:
        picks = _picks(run(features, labeled=labeled), set(range(_SIZE)) - set(labeled))
        _same(picks, run(features, labeled=np.isin(np.arange(_SIZE), labeled)).indices)
        labeled += picks


def _padding(run: _Run, features: np.ndarray) -> None:
    """Rows that are not valid are never picked, and do not change the picks."""
    padded = np.vstack([features, np.full((_PADDING, _WIDTH), np.nan, np.float32)])
    valid = np.arange(len(padded)) < _SIZE
    plain = [run(features, seed=seed).indices.tolist() for seed in range(_KEYS)]
    for seed in range(_KEYS):
        picks = _picks(run(padded, seed=seed, valid=valid), range(_SIZE))
        _picks(run(padded[::-1], seed=seed, valid=valid[::-1]), range(_PADDING, len(padded)))
        # Only a selector that gave the same picks for every key must repeat them with padding.
        if plain.count(plain[0]) == _KEYS:
            _same(picks, plain[0])


def _copies(run: _Run, features: np.ndarray) -> None:
    """Among copies it still picks k distinct rows, or raises SelectionError."""
    with contextlib.suppress(SelectionError):
        _picks(run(features[np.arange(_SIZE) % 2]), range(_SIZE))


def _refusals(run: _Run, features: np.ndarray) -> None:
    """It raises SelectionError for NaN in a valid row, and for k above the candidates."""
    spoiled = features.copy()
    spoiled[3, 1] = np.nan
    for data, k, labeled in [(spoiled, _K, []), (features, _SIZE + 1, []), (features, _SIZE, [0])]:
        with contextlib.suppress(SelectionError):
            picks = run(data, k, labeled=labeled).indices
            raise AssertionError(f"it picked {picks}.")


def _jit(run: _Run, features: np.ndarray) -> None:
    """Under jit it gives what an eager call gives, which pads the rows."""
    jitted, plain = (
        jax.jit(lambda data: run(data, labeled=[2]))(features),
        run(features, labeled=[2]),
    )
    _same(jitted.indices, plain.indices)
    shapes = [[np.shape(leaf) for leaf in jax.tree.leaves(x.info)] for x in (jitted, plain)]
    _expect(shapes[0] == shapes[1], f"its info has shapes {shapes[0]} and {shapes[1]}.")


def _vmap(run: _Run, features: np.ndarray) -> None:
    """Under vmap it equals a loop, and a fault empties only its own selection."""
    pools = np.stack([features, features[::-1], np.full_like(features, np.nan)])
    batch = jax.vmap(lambda data: run(data))(pools)
    _same(batch.indices[:2], [run(pool).indices for pool in pools[:2]])
    _expect(batch.status[2] == Status.NOT_FINITE, f"the status for NaN is {batch.status[2]}.")
    _expect(not batch.filled[2].any(), "a failed selection holds items.")
