"""Tables and other containers of libraries: how they print, and what they are in a result."""

from __future__ import annotations

import sys

from .hooks import when_imported
from .values import is_instance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A larger table is left to its own `repr`, which shows its ends and its size.
_MAX_CELLS = 100_000


def install() -> None:
    when_imported("pandas", _widen_pandas)
    when_imported("polars", _widen_polars)


def _widen_pandas(pandas: Any) -> None:
    display = pandas.options.display
    display.max_columns = display.max_colwidth = None
    display.expand_frame_repr = False
    display.max_seq_items = 1000


def _widen_polars(polars: Any) -> None:
    polars.Config(
        tbl_cols=-1, tbl_width_chars=65_535, fmt_str_lengths=65_535, fmt_table_cell_list_len=1000
    )


def is_table(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame", "Series") or is_instance(
        value, "polars", "DataFrame", "Series"
    )


def records(value: Any) -> object:
    """`library_form` for a tool, which needs all of a table, and none of its row numbers."""
    if is_instance(value, "pandas", "DataFrame", "Series"):
        if not len(value):
            return []
        if value.index.names == [None] and value.index.dtype.kind in "iu":
            value = value.reset_index(drop=True)
    return library_form(value, sys.maxsize)


def library_form(value: Any, most_cells: int = _MAX_CELLS) -> object:
    """One step towards JSON, or the value itself if this knows none."""
    library = type(value).__module__.partition(".")[0]
    if is_table(value) or is_instance(value, "pyarrow", "Table"):
        rows, columns = (*value.shape, 1)[:2]
        if rows * columns > most_cells:
            return repr(value)
    if is_instance(value, "pandas", "DataFrame"):
        return _frame(value)
    if is_instance(value, "pandas", "Series"):
        return _series(value)
    if is_instance(value, "polars", "DataFrame"):
        return value.to_dicts()
    if is_instance(value, "polars", "Series"):
        return value.to_list()
    if is_instance(value, "pyarrow", "Table"):
        return value.to_pylist()
    if is_instance(value, "pydantic", "BaseModel"):
        return value.model_dump(mode="json") if hasattr(value, "model_dump") else value.dict()
    if library == "pandas":
        return _pandas_value(value, most_cells)
    if is_instance(value, "numpy", "dtype", "datetime64", "timedelta64"):
        return str(value)
    if is_instance(value, "numpy", "ndarray") and value.dtype.kind in "mM":
        return value.astype(str).tolist()
    if is_instance(value, "_collections_abc", "Mapping"):
        return dict(value)
    if is_instance(value, "_collections_abc", "MappingView"):
        return list(value)
    if is_instance(value, "collections", "deque"):
        return list(value)
    return value


def _pandas_value(value: Any, most_cells: int) -> object:
    pandas: Any = sys.modules["pandas"]
    kinds = pandas.api.extensions
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, (pandas.Index, kinds.ExtensionArray)):
        return _cells(value) if len(value) <= most_cells else repr(value)
    if isinstance(value, (pandas.Period, pandas.Interval, pandas.Timedelta, kinds.ExtensionDtype)):
        return str(value)
    return value


def _cells(column: Any) -> list[Any]:
    """In a table NaN means that the cell is empty."""
    return [None if isinstance(cell, float) and cell != cell else cell for cell in column.tolist()]


def _only_counts_rows(index: Any) -> bool:
    is_plain = index.names == [None] and (index.dtype.kind in "iu" or not len(index))
    return bool(is_plain and index.tolist() == list(range(len(index))))


def _series(series: Any) -> object:
    if _only_counts_rows(series.index):
        return _cells(series)
    pairs = list(zip(_cells(series.index), _cells(series), strict=True))
    return dict(pairs) if series.index.is_unique else pairs


def _frame(frame: Any) -> object:
    names, columns = frame.columns.tolist(), [_cells(column) for _, column in frame.items()]
    if not _only_counts_rows(index := frame.index):
        levels = range(index.nlevels)
        unnamed = ["index"] if len(levels) == 1 else [f"level_{level}" for level in levels]
        names[:0] = [unnamed[at] if name is None else name for at, name in enumerate(index.names)]
        columns[:0] = [_cells(index.get_level_values(level)) for level in levels]
    rows = list(zip(*columns, strict=True))
    if rows and len(set(map(str, names))) == len(names):
        return [dict(zip(names, row, strict=True)) for row in rows]
    return {"columns": names, "data": rows}
