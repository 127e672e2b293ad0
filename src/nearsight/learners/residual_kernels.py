"""How the Bellman residuals of a network of hinges change with its parameters."""

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.jit.float_lanes import (
    LANES,
    divide,
    lean_kernel,
    load,
    multiply_add,
    spread,
    square_root,
    store,
)

_u = np.uintp


@lean_kernel
def add_slopes(
    table: Floats, inputs: Floats, terms: tuple[Ints, Floats], units: Floats, shape: tuple[int, int]
) -> None:
    """Add the gradient of the value of each row of `inputs`, times a factor, to a row of `table`.

    Parameters
    ----------
    table
        Its columns are for the weights of the hinges; for each input, the directions of the
        moved hinges, as if their weights were 1; and the weights of the quadratic.
    inputs
        Standardised states, after a column of ones.
    terms
        The row of `table` and the factor for each of them.
    units
        The hinges' offsets and directions, a column each, in a multiple of `LANES`.
    shape
        How many of the first hinges are moved, and the band of the quadratic.
    """
    (owners, factors), (moved, band) = terms, shape
    (width, count), one, zero = units.shape, spread(1.0), spread(0.0)
    for term in range(len(inputs)):
        z, row, factor = inputs[term], table[owners[term]], factors[term]
        for start in range(0, count, LANES):
            along = zero
            for index in range(width):
                along = multiply_add(spread(z[index]), load(units, index * count + start), along)
            bent = square_root(multiply_add(along, along, one))
            store(row, start, multiply_add(spread(factor), bent, load(row, start)))
            if start < moved:
                slope = divide(along, bent)
                for index in range(width):
                    at = count + index * moved + start
                    store(row, at, multiply_add(spread(factor * z[index]), slope, load(row, at)))
        at = count + width * moved
        for first in range(width):
            scaled = factor * z[first]
            for second in range(max(first, 1), min(first + band, width) if first else width):
                row[_u(at)] += scaled * z[_u(second)]
                at += 1
