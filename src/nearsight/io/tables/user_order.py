"""The order in which a user would list a table's labels."""

import numpy as np

from nearsight.core.aliases import Ints, Labels
from nearsight.core.labels import NOT_FOUND, LabelIndex
from nearsight.io.tables.table import Table
from nearsight.models.distinct_rows import first_rows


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
