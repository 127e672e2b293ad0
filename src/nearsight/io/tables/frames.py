"""Data frames and mappings as tables, with the meaning that their indexes give them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from nearsight.core.aliases import Label
from nearsight.core.errors import InputError
from nearsight.core.labels import two_readings
from nearsight.io.tables.columns import Columns, Header, count_known, names_state
from nearsight.io.tables.table import MAX_COLUMNS, MAX_ROWS, Table, check_limit, reading

_Named = list[tuple[Any, Any]]


def frame_table(frame: Any, columns: Columns, source: str = "the table") -> Table:
    """Open a Polars or pandas frame, a mapping of columns, or a list of records."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _typed_table(source, frame.lazy(), columns)
    named = _named_columns(frame, columns)
    originals: dict[str, Label] = {}
    with reading(source):
        series = [_as_series(cells, originals).alias(str(name)) for name, cells in named]
        table = _typed_table(source, pl.LazyFrame(series), columns)
    ordered = [(name, cells) for name, cells in named if getattr(cells, "cat", None) is not None]
    categories = {str(name): list(own.cat.categories) for name, own in ordered if own.cat.ordered}
    return replace(table, originals=originals, categories=categories)


def _typed_table(source: str, frame: pl.LazyFrame, columns: Columns) -> Table:
    """Open rows whose cells have types. A vector in each cell becomes name_0, name_1 and so on."""
    check_limit(source, frame.select(pl.len()).collect().item(), MAX_ROWS, "rows")
    names: list[str] = []
    cells: list[pl.Expr] = []
    schema = frame.collect_schema()
    for position, (name, kind) in enumerate(schema.items()):
        column, width = pl.nth(position), 0
        if isinstance(kind, pl.List | pl.Array) and not kind.inner.is_nested():
            column = column.cast(pl.List(kind.inner))
            width = frame.select(column.list.len().max()).collect().item() or 0
            if width == 1 and not (kind.inner.is_numeric() and names_state(name, schema)):
                column, width = column.list.first(), 0
        if 0 < width <= MAX_COLUMNS:
            names += [f"{name}_{index}" for index in range(width)]
            cells += [column.list.get(index, null_on_oob=True) for index in range(width)]
        else:
            names.append(name)
            cells.append(column)
    check_limit(source, len(names), MAX_COLUMNS, "columns")
    rows = frame.select(cell.alias(str(position)) for position, cell in enumerate(cells))
    enums = {
        name: list(kind.categories) for name, kind in schema.items() if isinstance(kind, pl.Enum)
    }
    return Table(header=Header(source, names, columns), rows=rows, categories=enums)


def _named_columns(frame: Any, columns: Columns) -> _Named:
    if hasattr(frame, "iloc"):
        return _with_index(frame, list(frame.items()) if frame.ndim == 2 else [(frame.name, frame)])
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return [(name, frame[name]) for name in frame.dtype.names]
    if isinstance(frame, list | tuple) and frame:
        records = [row._asdict() if hasattr(row, "_asdict") else row for row in frame]
        if all(isinstance(record, Mapping) for record in records):
            return _of_records(records)
    if not (isinstance(frame, Mapping) or (hasattr(frame, "columns") and hasattr(frame, "items"))):
        raise InputError(
            "a table must be a path, a pandas or Polars frame, or a mapping of columns, "
            f"got {type(frame).__name__}; arrays go to Model.from_arrays"
        )
    named = list(frame.items())
    if not all(isinstance(cells, Iterable) and not isinstance(cells, str) for _, cells in named):
        raise InputError("a table's columns must hold one cell for each row, not a single value")
    if {"columns", "data"} <= set(frame):  # from to_dict("split") or to_dict("tight")
        return _of_split(frame)
    if named and all(isinstance(cells, Mapping) for _, cells in named):
        inner, outer = (count_known(map(str, keys), columns) for keys in (named[0][1], frame))
        if inner > max(outer, 1):  # from to_dict("index")
            return _of_records(list(frame.values()))
    return _aligned(named)


def _of_split(parts: Mapping[str, Any]) -> _Named:
    named = list(zip(parts["columns"], zip(*parts["data"], strict=True), strict=False))
    rows = [row if isinstance(row, tuple) else (row,) for row in parts.get("index", ())]
    levels = list(zip(*rows, strict=True))
    names = parts.get("index_names") or [None] * len(levels)
    if names == [None] and all(isinstance(row, int) for row in levels[0]):
        return named
    return _levels(names, levels, named) + named


def _levels(names: Sequence[Any], levels: Iterable[Any], named: _Named) -> _Named:
    """Make columns of an index's levels, but for those that are columns already."""
    taken = [name for name, _ in named]
    return [
        (" " * level if name is None else name, cells)
        for level, (name, cells) in enumerate(zip(names, levels, strict=True))
        if name is None or name not in taken
    ]


def _of_records(records: Sequence[Mapping[Any, Any]]) -> _Named:
    names = dict.fromkeys(name for record in records for name in record)
    return [(name, [record.get(name) for record in records]) for name in names]


def _with_index(frame: Any, named: _Named) -> _Named:
    """Put the levels of a pandas index first, unless they are columns too, or number the rows."""
    index, taken = frame.index, [name for name, _ in named]
    if type(index).__name__ == "RangeIndex" and index.name is None:
        return named
    cells = (index.get_level_values(level).to_series() for level in range(index.nlevels))
    levels = _levels(index.names, cells, named)
    # Filtering or sorting a frame leaves its old row numbers behind.
    is_stale = index.names == [None] and index.dtype.kind in "iu"
    return named if is_stale and count_known(map(str, taken), {}) > 1 else levels + named


def _aligned(named: _Named) -> _Named:
    """Match the columns that label their rows: Series, and the mappings of `to_dict`."""
    keyed = [(name, cells) for name, cells in named if hasattr(cells, "keys")]
    if not keyed:
        return named
    first_name, first = keyed[0]
    rows = first.keys()
    for position, (name, cells) in enumerate(named):
        if hasattr(cells, "iloc") and hasattr(rows, "equals") and rows.equals(cells.index):
            continue
        if not hasattr(cells, "keys"):
            continue
        by_row = dict(cells.items())
        is_mixed = len(keyed) < len(named) and list(by_row) != list(rows)
        if is_mixed or len(by_row) != len(cells) or by_row.keys() != set(rows):
            raise two_readings(
                f"a table whose columns {first_name!r} and {name!r} have different indexes",
                "their cells go together by position: give each one's .to_numpy()",
                "by index: build a pandas frame of them first",
            )
        named[position] = (name, [by_row[row] for row in rows])
    if hasattr(first, "iloc"):
        return _with_index(first, named)
    is_labelled = not all(isinstance(row, int) for row in rows)
    return [("", list(rows)), *named] if is_labelled or count_known(dict(named), {}) < 2 else named


def _as_series(cells: Any, originals: dict[str, Label]) -> pl.Series:
    """Convert a column without PyArrow, which pandas does not require."""
    if isinstance(cells, pl.Series):
        return cells
    is_plain = isinstance(getattr(cells, "dtype", None), np.dtype) and not np.ma.is_masked(cells)
    if is_plain and cells.dtype.kind in "biuf":
        array = np.asarray(cells)
        flat = array if array.ndim == 1 else array.reshape(len(array), -1)
        return pl.Series(flat, nan_to_null=True)
    if is_plain and cells.dtype.kind in "Mm":
        return pl.Series(np.asarray(cells).astype(f"{cells.dtype.kind}8[us]"))
    if hasattr(cells, "isna"):
        cells = cells.to_numpy(object, na_value=None)
    values = cells.tolist() if isinstance(cells, np.ndarray) else list(cells)
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {str, int}:
        values = [_plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and kinds <= {str, int, float, bool, list}:
        with suppress(TypeError, OverflowError):  # what Polars cannot hold is kept as text
            return pl.Series(values, dtype=_list_type(values) if list in kinds else None)
    texts = [None if value is None else str(value) for value in values]
    originals.update((str(value), value) for value in values if not isinstance(value, str))
    return pl.Series(texts, dtype=pl.String)


def _list_type(values: list[Any]) -> pl.List | None:
    first: list[Any] = next(filter(None, values), [])
    return None if len(first) == 1 and isinstance(first[0], str | bool) else pl.List(pl.Float64)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and np.isnan(value) else value
