"""The labels and cells of pandas and Polars objects, found without importing either."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label
from nearsight.models.matrices import as_floats


def cell_values(frame: Any) -> Floats:
    cells = frame.to_numpy()
    if cells.dtype == object and hasattr(frame, "isna"):
        cells = np.where(frame.isna(), np.nan, cells)
    return as_floats("a frame's cells", cells[:, 1:] if _has_label_column(frame) else cells)


def row_labels(frame: Any) -> list[Label] | None:
    if _has_label_column(frame):
        return frame[frame.columns[0]].to_list()
    return _labels(frame.index) if hasattr(frame, "iloc") else None


def column_labels(frame: Any) -> list[Label] | None:
    if _has_label_column(frame):
        return list(frame.columns[1:])
    return _labels(frame.columns) if is_frame(frame) else None


def is_square(frame: Any) -> bool:
    return frame.shape[0] == frame.shape[1] - _has_label_column(frame)


def has_labels(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(is_frame(item) or is_series(item) for item in given)
    return is_mapping(given) or is_frame(given) or is_series(given)


def has_levels(given: Any) -> bool:
    """Tell whether the rows are labelled by pairs that are not themselves states."""
    if not hasattr(given, "iloc") or given.index.nlevels != 2:
        return False
    return given.ndim == 1 or given.columns.nlevels == 1


def is_mapping(given: Any) -> bool:
    return isinstance(given, Mapping) and not hasattr(given, "shape")  # a sparse DOK has one


def is_frame(given: Any) -> bool:
    return hasattr(given, "columns") and hasattr(given, "to_numpy")


def is_series(given: Any) -> bool:
    return hasattr(given, "iloc") and given.ndim == 1


def _has_label_column(frame: Any) -> bool:
    """Tell whether text in the first column does for an index, as in a frame read from a file."""
    if not is_frame(frame) or 0 in frame.shape or (hasattr(frame, "iloc") and _labels(frame.index)):
        return False
    return isinstance(frame[:1].to_numpy()[0, 0], str)


def _labels(index: Any) -> list[Label] | None:
    """Return None for the numbers or names that a library gives when the user gave none."""
    labels = index if isinstance(index, list) else index.tolist()
    unnamed = (list(range(len(labels))), [f"column_{place}" for place in range(len(labels))])
    is_default = isinstance(index, list) or type(index).__name__ == "RangeIndex"
    return None if is_default and labels in unnamed else labels
