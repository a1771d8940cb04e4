"""Data frames and their columns, read through narwhals.

A value of another library means that the library is loaded, so none is imported here.
"""

import sys
from typing import Any, NamedTuple

import jax
import numpy as np

from ..status import SelectionError

RECIPE = 'See "A table with categories and gaps" in the guide (docs/label.md).'
_NO_FRAME = np.ndarray, np.generic, list, tuple, int, float, jax.Array
# Tables that are only plans to read rows: the module, the class, and the call that gets the rows.
_QUERIES = (
    ("polars", "LazyFrame", ".collect()"),
    ("pyarrow.dataset", "Dataset", ".to_table()"),
    ("pyarrow.dataset", "Scanner", ".to_table()"),
    ("pyarrow.parquet", "ParquetDataset", ".read()"),
    ("pyarrow.parquet", "ParquetFile", ".read()"),
    ("pyarrow", "RecordBatchReader", ".read_all()"),
    ("datasets", "IterableDataset", "Dataset.from_list(list(...))"),
    ("datasets", "IterableColumn", "list(...)"),
    ("duckdb", "DuckDBPyRelation", ".df()"),
)


class Column(NamedTuple):
    """A column without its nulls, which would turn integers into floats."""

    values: np.ndarray
    missing: np.ndarray  # a mask over all the rows: where the nulls were
    name: Any = None
    has_zone: bool = False  # whether the values are times that were converted to UTC


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, for the classes of a library that may not be installed."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def as_series(value: Any) -> Any:
    """A pandas, polars, Arrow or Hugging Face column as a narwhals `Series`; otherwise None."""
    if not (hasattr(value, "to_numpy") or is_instance(value, "datasets", "Column")):
        return None
    import narwhals.stable.v2 as nw

    series = None if is_instance(value, "pandas", "DataFrame") else _wrapped(value)
    return series if isinstance(series, nw.Series) else None


def read_series(value: Any) -> Column | None:
    """A pandas, polars, Arrow or Hugging Face column as a `Column`; otherwise None."""
    if (series := as_series(value)) is None:
        return None
    missing = series.is_null().to_numpy()
    values = (series.drop_nulls() if missing.any() else series).to_numpy()
    has_zone = values.dtype.kind == "M" and getattr(series.dtype, "time_zone", None) is not None
    return Column(values, missing, series.name, has_zone)


def names_of(value: Any) -> list[Any] | None:
    """The names of a frame's columns, which are not read. None for anything else."""
    if _is_stored(value):
        return list(value.format["columns"])
    if is_instance(value, "pyarrow", "Table", "RecordBatch"):
        return value.column_names
    frames = "pandas", "polars", "dask.dataframe"
    return list(value.columns) if any(is_instance(value, x, "DataFrame") for x in frames) else None


def is_frame_or_column(value: Any) -> bool:
    """Whether this is a frame or a column in memory, or a frame of Dask's."""
    return names_of(value) is not None or as_series(value) is not None


def select_columns(frame: Any, names: list[Any]) -> Any:
    """Some columns of a frame that `names_of` knows, in the order given."""
    if _is_stored(frame):
        return frame.select_columns(names).with_format("arrow")[:].select(names)
    if is_instance(frame, "pyarrow", "Table", "RecordBatch"):
        return frame.select(names)
    return frame[names]


def aligned(table: Any, like: Any, name: str) -> Any:
    """`table`, with its columns in the order of the frame `like`, if both have the same names.

    Frames that share no name, and all other tables, are matched by position.
    """
    own, wanted = names_of(table), names_of(like)
    if own is None or wanted is None or len(own) != len(wanted):
        return table
    shared = set(own) & set(wanted)
    moved = [x for x, y in zip(own, wanted, strict=True) if x != y and x in shared]
    if moved and len(shared) < len(own):
        raise SelectionError(
            f"Column {moved[0]!r} of {name} is in another place than in the table that it is "
            "compared with, and the names do not pair off. Give both the same columns."
        )
    return select_columns(table, wanted) if moved else table


def refuse_query(value: Any) -> None:
    """Refuse a table that is only a plan for reading one, and say how to get its rows."""
    for module, kind, cure in _QUERIES:
        if is_instance(value, module, kind):
            raise SelectionError(
                f"A {module}.{kind} holds no rows yet. Collect it first, with {cure}. If it does "
                "not fit in memory, read it with Dask (docs/cluster.md)."
            )


def columns_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The names and columns of a frame. None for anything else."""
    if isinstance(value, _NO_FRAME):
        return None
    if is_instance(value, "pandas", "DataFrame"):  # whose names may repeat, which narwhals refuses
        return list(value.items())
    import narwhals.stable.v2 as nw

    frame = _wrapped(value)
    if not isinstance(frame, nw.DataFrame):
        return None
    return [(column.name, column.to_native()) for column in frame.iter_columns()]


def is_matrix(value: Any) -> bool:
    """Whether this is a frame of pandas that NumPy can read whole, with no work for each column."""
    kinds = set(value.dtypes) if is_instance(value, "pandas", "DataFrame") else ()
    return len(kinds) == 1 and all(isinstance(x, np.dtype) and x.kind in "biuf" for x in kinds)


def _wrapped(value: Any) -> Any:
    """The value as a narwhals frame or series, or unchanged if it is neither.

    Types that narwhals does not take, such as an Arrow `Array`, are first converted to ones it
    does.
    """
    import narwhals.stable.v2 as nw

    if is_instance(value, "datasets", "Column") and _is_stored(value.source):
        name = value.column_name
        return _wrapped(select_columns(value.source, [name]).column(0)).alias(name)
    if _is_stored(value):
        value = value.with_format("arrow", value.format["columns"])[:]
    elif is_instance(value, "pyarrow", "Array"):
        value = sys.modules["pyarrow"].chunked_array([value])
    elif is_instance(value, "pyarrow", "RecordBatch"):
        value = sys.modules["pyarrow"].table(value)
    elif is_instance(value, "pandas", "Index"):
        value = value.to_series()
    elif is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        value = sys.modules["pandas"].Series(value)
    if is_instance(value, "pyarrow", "ChunkedArray"):
        value = value.cast(without_views(value.type))
    return nw.from_native(value, pass_through=True, eager_only=True, allow_series=True)


def _is_stored(value: Any) -> bool:
    """Whether this is a `Dataset` whose rows are its Arrow table's, with no transform between."""
    return is_instance(value, "datasets", "Dataset") and value.format["type"] != "custom"


def without_views(kind: Any) -> Any:
    """An Arrow type with its string and binary views replaced by plain types, at any depth.

    Arrow can neither filter nor take the rows of a view.
    """
    arrow = sys.modules["pyarrow"]
    fields = [kind.field(i) for i in range(kind.num_fields)]
    plain = [field.with_type(without_views(field.type)) for field in fields]
    if plain != fields:
        return arrow.struct(plain) if arrow.types.is_struct(kind) else arrow.large_list(plain[0])
    views = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
    return views.get(str(kind), kind)
