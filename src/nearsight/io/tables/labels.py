"""Columns of labels: one label for each thing that was meant, in order, as the user spelled it.

A state may take several columns, which make a tuple.
"""

import re
import shlex
from typing import NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, label_array, show
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Header
from nearsight.io.tables.numbers import COMMA, plain_number
from nearsight.io.tables.table import MAX_COLUMNS, Table
from nearsight.models.distinct_rows import first_rows, number_rows

# What Python, NumPy and PyTorch print around the numbers of a vector.
_WRAPPING = r"(np\.\w+|array|tensor)\(|,\s*dtype=[\w.]+|[\[\]()]"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_TEXT = pl.col("text")
# Beyond this, different integers share a float.
_EXACT = 2.0**53


class StateColumns(NamedTuple):
    """The columns of a state, and those of the next state if there are any."""

    before: list[int]
    after: list[int]

    def components(self, header: Header) -> tuple[str, ...]:
        names = tuple(header.names[column] for column in self.before)
        if len(set(names)) < len(names):
            raise InputError(f"the state's columns must have distinct names, got {show([*names])}")
        return names


def state_columns(header: Header) -> StateColumns:
    """Find a state column, the columns that the user named, or pairs such as x and next_x."""
    before, after = header.find_all("state"), header.find_all("next_state")
    if not before and not after and (pairs := header.vector_pairs()):
        return StateColumns([pair[0] for pair in pairs], [pair[1] for pair in pairs])
    before = before or header.parts("state", "obs", "observation", "observations", "states")
    before = before or [
        header.require(
            "state", advice="if the state is several columns, name them as in state=age,grade; "
        )
    ]
    if not after:
        partners = dict(header.vector_pairs(among=before))
        after = [partners[column] for column in before if column in partners]
    if after and len(before) != len(after):
        raise InputError(
            f"the state is {header.show(before)} but the next state is {header.show(after)}; "
            "name as many columns for each"
        )
    return StateColumns(before, after)


def note_unused_pairs(cells: Cells, columns: StateColumns) -> None:
    """Point out columns such as x and next_x beside a state, since they look like a part of it."""
    header = cells.table.header
    unused = set(header.besides(cells.used))
    if columns.after and (pairs := [pair for pair in header.vector_pairs() if unused >= {*pair}]):
        before, after = (
            shlex.quote(",".join(header.names[column] for column in (*own, *more)))
            for own, more in zip(columns, zip(*pairs, strict=True), strict=True)
        )
        note(
            f"if {header.show(pair[0] for pair in pairs)} is part of the state, give "
            f"--column state={before} --column next_state={after} (columns= in Python)"
        )


def read_states(
    cells: Cells, columns: StateColumns, *, needed: Bools | None = None, known: Bools | None = None
) -> tuple[Labels, list[Ints]]:
    """Return the states in order, and each row's state and next state among them.

    A next state that is not `needed` is the row's own state. A row's own state is read only if it
    is `known`, and is otherwise any of the states.
    """
    parts = [
        _read_label_pair(cells, before, columns.after[part], needed=needed, known=known)
        if columns.after
        else read_labels(cells, before, needed=known)
        for part, before in enumerate(columns.before)
    ]
    if len(parts) == 1:
        return parts[0][0], list(parts[0][1:])
    codes = [np.concatenate(part[1:]) for part in parts]
    if known is not None:
        unread = np.concatenate([~known, ~(known | (True if needed is None else needed))])
        for own in codes:
            own[unread[: len(own)]] = own[known.argmax()]
    positions, firsts = number_rows(codes, [len(part[0]) for part in parts])
    labels = (part[0][own[firsts]].tolist() for part, own in zip(parts, codes, strict=True))
    return label_array(list(zip(*labels, strict=True))), np.split(positions, len(parts[0]) - 1)


def with_vector_cells(table: Table, columns: StateColumns) -> Table:
    """Split states written like "[0.1, 0.5]" into a column for each number, as in a frame."""
    header, width = table.header, len(table.header.names)
    if len(columns.before) > 1 or not (size := _vector_size(table.sample[:, columns.before[0]])):
        return table
    cells = [pl.col(str(column)) for column in range(width)]
    names, named = list(header.names), dict(header.columns)
    for role, own in (("state", columns.before), ("next_state", columns.after)):
        for column in own:
            # The last part takes what is left of a longer vector, and is then no number.
            parts = _spaced(table.text(column)).str.splitn(" ", size).struct
            named[role] = [f"{header.names[column]}_{part}" for part in range(size)]
            cells[column], names[column] = parts[0], named[role][0]
            cells += [parts[part] for part in range(1, size)]
            names += named[role][1:]
    cells += [pl.col(str(width))] * (len(table.types) > width)
    rows = table.rows.select(cell.alias(str(column)) for column, cell in enumerate(cells))
    split = Header(header.source, names, named)
    return Table(
        header=split,
        rows=rows,
        first_line=table.first_line,
        separator=table.separator,
        expects_commas=table.expects_commas,
        failures=table.failures,
        originals=table.originals,
        categories=table.categories,
    )


def _vector_size(cells: pl.Series) -> int:
    """Return how many numbers the cells hold, or 0. Tuples that recur are labels."""
    cells = cells.drop_nulls()
    is_list = cells.str.contains(r"^(array\(|tensor\()?\[").all()
    is_measured = cells.str.contains(r"^\(.*\.").all() and 2 * cells.n_unique() > len(cells)
    if cells.is_empty() or not (is_list or is_measured):
        return 0
    parts = pl.select(_spaced(pl.lit(cells[0]))).item().split(" ")
    are_numbers = all(re.fullmatch(_NUMBER, part) for part in parts)
    return len(parts) if are_numbers and len(parts) <= MAX_COLUMNS else 0


def _spaced(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_WRAPPING, "").str.replace_all(r"[\s,;]+", " ").str.strip_chars()


def read_labels(cells: Cells, column: int, *, needed: Bools | None = None) -> tuple[Labels, Ints]:
    """Return a column's labels in order, and the position of each row that is `needed`."""
    texts, codes = cells.codes(column, needed=needed)
    labels, positions = unify_labels(cells, column, texts, len(texts))
    is_identity = needed is None and np.array_equal(positions, np.arange(len(positions)))
    return labels, codes if is_identity else positions[codes]


def _read_label_pair(
    cells: Cells, origin: int, destination: int, *, needed: Bools | None, known: Bools | None
) -> tuple[Labels, Ints, Ints]:
    """Like `read_labels` for two columns. A destination that is not `needed` is the origin."""
    left, origins = cells.codes(origin, needed=known)
    reached, destinations = cells.codes(destination, needed=needed)
    labels, positions = unify_labels(cells, origin, pl.concat([left, reached]), len(left))
    destinations = np.where(destinations >= 0, destinations + len(left), origins)
    return labels, positions[origins], positions[destinations]


def unify_labels(
    cells: Cells, column: int, texts: pl.Series, n_leading: int
) -> tuple[Labels, Ints]:
    """Give each text a label. The first `n_leading` are from `column`, whose spelling wins."""
    size = cells.notation.parse(_TEXT).fill_nan(None) if cells.notation else _number(_TEXT)
    # Beside decimal commas, 1.001 may be a thousand and one, so it cannot come back as a float.
    is_text = cells.notation is COMMA and not texts.str.contains(r"^-?\d+(,\d+)?$").all()
    if cells.notation is COMMA and not is_text:
        texts, size = texts.str.replace(",", ".", literal=True), _number(_TEXT)
    spellings = pl.DataFrame({"text": texts, "leading": np.arange(len(texts)) < n_leading})
    if not _are_integers(texts):
        spellings = _merge_spellings(spellings, cells.table.header.names[column])
    order = (size, _TEXT.cast(pl.Int128, strict=False), _TEXT)
    distinct = spellings.select(_TEXT.unique()).sort(order, nulls_last=True)
    positions = spellings.join(distinct.with_row_index(), on="text", maintain_order="left")["index"]
    ordered = distinct["text"]
    labels = label_array(ordered.to_list()) if is_text else _as_given(cells, column, ordered)
    return labels, positions.to_numpy().astype(np.int32)


def _merge_spellings(spellings: pl.DataFrame, name: str) -> pl.DataFrame:
    """Make one label of 1 and 1.0, and of 7 and a 007 that the leading column never holds."""
    leading, number, plain = pl.col("leading"), pl.col("number"), pl.col("plain")
    whole = _TEXT.str.replace(r"^(-?\d+)\.0+$", "${1}").replace("-0", "0")
    if _are_integers(spellings.filter(leading)["text"]):
        spellings = spellings.with_columns(whole)
    if _lookalikes(spellings).is_empty():
        return spellings
    keyed = spellings.with_columns(plain=whole.str.normalize("NFC"), number=_exact_number(_TEXT))
    stray = number.is_not_null() & ~leading.any().over(plain) & leading.any().over(number)
    merged = keyed.with_columns(
        given=_TEXT,
        stray=stray,
        text=pl.when(stray).then(_TEXT.first().over(number)).otherwise(_TEXT.first().over(plain)),
    )
    for given, text in merged.filter("stray").select("given", "text").head(1).rows():
        note(f"labels are matched by value to those of column {name!r}: {given!r} is {text!r}")
    if alike := _lookalikes(merged).to_list():
        note(f"these labels of column {name!r} look alike but are kept apart: {show(alike)}")
    return merged


def _lookalikes(spellings: pl.DataFrame) -> pl.Series:
    folded = _TEXT.str.normalize("NFKC").str.to_lowercase().str.replace(r"(\.0*| +)$", "")
    key = pl.coalesce(_exact_number(_TEXT).cast(pl.String).replace("-0.0", "0.0"), folded)
    keyed = spellings.select(_TEXT.unique()).with_columns(key=key)
    return keyed.filter(pl.col("key").is_duplicated()).sort("key", "text")["text"]


def _as_given(cells: Cells, column: int, texts: pl.Series) -> Labels:
    """Return numbers where nothing is lost by it, and otherwise text."""
    table = cells.table
    kind = table.types[column]
    if kind == pl.Boolean and texts.is_in(["false", "true"]).all():
        return label_array([text == "true" for text in texts])
    if table.first_line is None and not kind.is_numeric():
        given = [table.originals.get(text, text) for text in texts]
        return label_array(given)
    if _are_integers(texts):
        return texts.cast(pl.Int64).to_numpy(writable=True)
    if texts.cast(pl.Float64, strict=False).has_nulls():
        return label_array(texts.to_list())
    numbers = [_number_spelled(text, lenient=table.first_line is None) for text in texts]
    return label_array(texts.to_list() if None in numbers else numbers)


def _number_spelled(text: str, *, lenient: bool) -> int | float | None:
    for kind in (int, float):
        try:
            number = kind(text)
        except ValueError:
            continue
        if (lenient or repr(number) == text) and abs(number) < float("inf"):
            return number
    return None


def _are_integers(texts: pl.Series) -> bool:
    return texts.cast(pl.Int64, strict=False).cast(pl.String).equals(texts)


def _exact_number(text: pl.Expr) -> pl.Expr:
    return pl.when(_number(text).abs() < _EXACT).then(_number(text))


def _number(text: pl.Expr) -> pl.Expr:
    number = plain_number(text)
    return pl.when(number.is_finite()).then(number)


def order_met(count: int, *columns: Ints) -> Ints | None:
    """Order positions as the columns first name them, one column after another."""
    order = np.lexsort([first_rows(codes, count) for codes in columns[::-1]])
    return None if (order == np.arange(count)).all() else order


def user_order(table: Table, column: int, labels: Labels, *columns: Ints) -> Ints | None:
    """Like `order_met`, but ordered categories come first."""
    declared = LabelIndex(labels).find_all(table.categories.get(table.header.names[column], ()))
    return order_met(len(labels), declared[declared != NOT_FOUND], *columns)


def log_order(table: Table, column: int, labels: Labels, *columns: Ints) -> Ints | None:
    """Like `user_order`, but a log meets its numbers and tuples by chance, so they stay sorted."""
    words = sum(isinstance(label, str) and not label[:1].isdigit() for label in labels[:100])
    is_declared = table.header.names[column] in table.categories
    if is_declared or 2 * words > len(labels[:100]):
        return user_order(table, column, labels, *columns)
    return None
