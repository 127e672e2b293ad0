"""Small files of vectors: a table of each state's features, and a list of weights."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import without_flags
from nearsight.io.tables.keyed import read_listed_states
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import existing_file, reading

MAX_WEIGHT_BYTES = 100_000_000


class VectorsByState(Mapping[Label, Floats]):
    """Feature vectors by state. It finds 7 as "7" too, since each file types its own labels."""

    def __init__(self, states: Labels, vectors: Floats) -> None:
        self._states, self._vectors, self._index = states, vectors, LabelIndex(states)

    def __getitem__(self, state: Label) -> Floats:
        position = self._index.find(state)
        if position == NOT_FOUND:
            raise KeyError(state)
        return self._vectors[position]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._states.tolist())

    def __len__(self) -> int:
        return len(self._states)


@without_flags()
def read_feature_table(source: Any) -> VectorsByState:
    """Read a `state` column, and every other named column as a feature."""
    table = open_table(source)
    header = table.header
    if header.find("state") is None:
        raise InputError(
            f"{header.source} has no state column; a table of features starts with a line of "
            "names, such as state,constant,age"
        )
    state = header.require("state")
    features = [column for column, name in enumerate(header.names) if name and column != state]
    if not features:
        raise InputError(f"{header.source} has no features; add a column for each, beside state")
    cells = Cells(table, labels=[state], numbers=features)
    states, rows = read_listed_states(cells, [state])
    vectors = np.column_stack([cells.numbers(column) for column in features])
    return VectorsByState(states, vectors[rows])


def read_weights(source: str | os.PathLike[str]) -> Floats:
    """Read a number a line. Blank lines, and anything after a #, are skipped."""
    path = existing_file(source)
    if path.stat().st_size > MAX_WEIGHT_BYTES:
        raise InputError(f"{path} has more than {MAX_WEIGHT_BYTES:,} bytes, the limit for weights")
    with reading(path), path.open(encoding="utf-8-sig") as file:
        texts = (text.partition("#")[0].strip() for text in file)
        weights = [_weight(text, f"{path}, line {n}") for n, text in enumerate(texts, 1) if text]
    if not weights:
        raise InputError(f"{path} holds no weights; write one number a line")
    return np.array(weights)


def _weight(text: str, place: str) -> float:
    try:
        weight = float(text.replace("−", "-"))
    except ValueError:
        weight = math.nan
    if not math.isfinite(weight):
        raise InputError(
            f"{place} must be one finite number with a decimal point, got {text[:60]!r}; "
            "start a title or a comment with #"
        )
    return weight
