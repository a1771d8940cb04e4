"""Records: frozen dataclasses that are pytrees, with marks on fields whose length follows n or k.

An eager call pads its n rows and its k picks to shared sizes, and may shrink the rows to a sample.
A field's mark, such as `per_row` or `per_pick`, says how its array must be padded, cut back or
renumbered to match. A *slot* is a position among the picks.
"""

import copy
import json
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

_STATIC_VALUES: dict[str, type] = {}


class Mark(NamedTuple):
    """How an array of a record lines up with the rows and the picks."""

    row_axes: tuple[int, ...] = ()  # the axes that have an entry for each row
    per_pick: bool = False  # whether its first axis has an entry for each pick
    holds_slots: bool = False  # whether its values are positions among the picks
    unsized: bool = False  # whether its shape is known to follow neither n nor k
    holds_rows: bool = False  # whether its values are row numbers, with n for none
    is_rank: bool = False  # whether its length is a rank, which is only bounded by n


def static(**options: Any) -> Any:
    """A field that is not an array. It must be hashable, and each new value compiles anew."""
    return field(metadata={"static": True}, **options)


def per_row(*axes: int, **options: Any) -> Any:
    """A field with an entry for each row of the data, along its first axis or the given ones."""
    return field(metadata={"mark": Mark(row_axes=axes or (0,))}, **options)


def per_pick(**options: Any) -> Any:
    """A field with an entry for each pick, along its first axis."""
    return field(metadata={"mark": Mark(per_pick=True)}, **options)


def unsized(**options: Any) -> Any:
    """A field whose length follows neither n nor k, even if it happens to equal one."""
    return field(metadata={"mark": Mark(unsized=True)}, **options)


def slot_per_row() -> Any:
    """A field that holds, for each row, the position of a pick among the picks."""
    return field(metadata={"mark": Mark(row_axes=(0,), holds_slots=True)})


def per_component() -> Any:
    """A field with an entry for each component of a kernel, of which there are at most n."""
    return field(metadata={"mark": Mark(row_axes=(0,), is_rank=True)})


def row_per_row() -> Any:
    """A field that holds, for each row, the number of a row, or n for none."""
    return field(metadata={"mark": Mark(row_axes=(0,), holds_rows=True)})


@dataclass_transform(
    frozen_default=True,
    field_specifiers=(
        field,
        static,
        per_row,
        per_pick,
        per_component,
        slot_per_row,
        row_per_row,
        unsized,
    ),
)
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree, such as the `info` of a selector."""
    return _exportable(jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls)))


def as_pytree(cls: Any) -> Any:
    """Register a dataclass whose `__init__` converts and checks, so that JAX must not call it."""
    statics = tuple(f.name for f in fields(cls) if f.metadata.get("static"))
    names = tuple(f.name for f in fields(cls) if f.name not in statics)
    keys = tuple(map(jax.tree_util.GetAttrKey, names))

    def flatten(value: Any) -> tuple[list[Any], tuple[Any, ...]]:
        state = vars(value)
        return [state[name] for name in names], tuple([state[name] for name in statics])

    def flatten_with_keys(value: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children, settings = flatten(value)
        return list(zip(keys, children, strict=True)), settings

    def unflatten(settings: tuple[Any, ...], children: Any) -> Any:
        value = object.__new__(cls)
        vars(value).update(zip(names + statics, (*children, *settings), strict=True))
        return value

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return _exportable(cls)


@dataclass_transform(frozen_default=True)
def static_value(cls: type[T]) -> type[T]:
    """A frozen dataclass for use in static fields, which `jax.export` can serialise too."""
    _STATIC_VALUES[cls.__name__] = cls
    return dataclass(frozen=True)(cls)


def _exportable(cls: Any) -> Any:
    """Let `jax.export` serialise a record of jaxsel's own. A user's may not have a unique name."""

    def encoded(value: Any) -> dict[str, Any]:
        return {"class": type(value).__name__, "fields": astuple(value)}

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            return _STATIC_VALUES[value["class"]](*decoded(value["fields"]))
        return tuple(map(decoded, value)) if isinstance(value, list) else value

    if not cls.__module__.startswith("jaxsel."):
        return cls
    return jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"{cls.__module__}.{cls.__qualname__}",
        serialize_auxdata=lambda statics: json.dumps(statics, default=encoded).encode(),
        deserialize_auxdata=lambda text: decoded(json.loads(text)),
    )


def with_fields(value: T, **changes: Any) -> T:
    """`dataclasses.replace`, without running `__init__` again."""
    changed = copy.copy(value)
    vars(changed).update(changes)
    return changed


def map_marked(function: Callable[[Any, Mark], Any], tree: T) -> T:
    """Apply `function(array, mark)` to each array in a pytree, and in the fields of its records.

    An array with no mark gets an empty `Mark()`. Static fields and None are left as they are.
    """

    def visit(node: Any) -> Any:
        if not is_dataclass(node):
            return function(node, Mark())
        changes = {}
        for each in fields(node):
            value, mark = getattr(node, each.name), each.metadata.get("mark")
            if value is not None and not each.metadata.get("static"):
                changes[each.name] = function(value, mark) if mark else map_marked(function, value)
        return with_fields(node, **changes)

    # A sparse matrix is one array, although JAX sees its entries and its indices.
    return jax.tree.map(visit, tree, is_leaf=lambda x: is_dataclass(x) or hasattr(x, "nse"))
