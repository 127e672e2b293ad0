"""The network's heavy arithmetic: its values, a lookahead's totals, and the slopes for a fit."""

from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.jit.float_lanes import LANES, divide, load, multiply_add, spread, square_root, store
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.kernel_cache import lean_kernel, lean_part
from nearsight.simulation.lookahead_kernels import CHANCE, GOES_ON, REWARD, SLOT, row_key

# Hinges are evaluated this many at a time, which keeps the processor's multipliers busy.
GROUP = 4
# An unsigned index spares Numba a test for negative ones.
_u: Any = np.uintp
_signed: Any = np.int64


class ValueNetwork(NamedTuple):
    """`Hinges` with their weights.

    Attributes
    ----------
    scaling
        The centre; the reciprocal of the scale; and 1 for each number that counts, or else 0.
    quadratic
        Row i holds the weights of ``z[i]``, ``z[i] * z[i]``, ``z[i] * z[i + 1]`` and so on.
    units
        A row holds a hinge's offset, direction and weight.
    """

    lookahead_weight: float
    constant: float
    scaling: Floats
    quadratic: Floats
    units: Floats


class Scratch(NamedTuple):
    """Room for `total_outcomes`.

    Attributes
    ----------
    links
        Two rows: the distinct state of each outcome, and the hash table that finds them.
    keys
        The `row_key` of each distinct state, from position 1.
    inputs, values
        Distinct states, standardised and interleaved in blocks of `LANES`, and their values.
    """

    links: Ints
    keys: Ints
    inputs: Floats
    values: Floats

    @classmethod
    def sized(cls, rows: int, size: int) -> "Scratch":
        room = rows + LANES
        floats = (np.zeros(length, np.float32) for length in (room * size, room))
        return cls(np.zeros((2, 4 * room), np.uint32), np.zeros(room, np.uint64), *floats)


@lean_part
def _block_values(network: ValueNetwork, inputs: Floats, start: int) -> Floats:
    """Return the values, less the constant, of the `LANES` states of one block."""
    quadratic, units, one = network.quadratic, network.units, spread(1.0)
    size, total, other = len(quadratic), spread(0.0), spread(0.0)
    for first in range(size):
        factor = spread(quadratic[first, 0])
        for gap in range(min(quadratic.shape[1] - 1, size - first)):
            second = load(inputs, start + (first + gap) * LANES)
            factor = multiply_add(spread(quadratic[first, _u(1 + gap)]), second, factor)
        total = multiply_add(factor, load(inputs, start + first * LANES), total)
    for group in range(len(units) // GROUP):
        p, q, r, s = _u(4 * group), _u(4 * group + 1), _u(4 * group + 2), _u(4 * group + 3)
        a, b, c, d = (
            spread(units[p, 0]),
            spread(units[q, 0]),
            spread(units[r, 0]),
            spread(units[s, 0]),
        )
        for index in range(size):
            z, at = load(inputs, start + index * LANES), _u(1 + index)
            a, b = (
                multiply_add(spread(units[p, at]), z, a),
                multiply_add(spread(units[q, at]), z, b),
            )
            c, d = (
                multiply_add(spread(units[r, at]), z, c),
                multiply_add(spread(units[s, at]), z, d),
            )
        at = _u(1 + size)
        total = multiply_add(spread(units[p, at]), square_root(multiply_add(a, a, one)), total)
        other = multiply_add(spread(units[q, at]), square_root(multiply_add(b, b, one)), other)
        total = multiply_add(spread(units[r, at]), square_root(multiply_add(c, c, one)), total)
        other = multiply_add(spread(units[s, at]), square_root(multiply_add(d, d, one)), other)
    return multiply_add(one, other, total)


@lean_part
def _evaluate(network: ValueNetwork, inputs: Floats, count: int, values: Floats) -> None:
    for start in range(0, count, LANES):
        store(values, start, _block_values(network, inputs, start * len(network.quadratic)))


@lean_part
def _place(inputs: Floats, position: int, scaling: Floats, rows: Floats, row: int) -> None:
    """Standardise the state at the end of a row into its lane."""
    size = scaling.shape[1]
    lane, head = position % LANES, rows.shape[1] - size
    for index in range(size):
        number = (rows[_u(row), _u(head + index)] - scaling[0, index]) * scaling[1, index]
        inputs[_u((position - lane) * size + index * LANES + lane)] = number


def network_values(network: ValueNetwork, points: Floats) -> Floats:
    """Return the value of each row, less the constant."""
    inputs = np.zeros((len(points) + LANES) * points.shape[1], np.float32)
    values = np.empty(len(points) + LANES, np.float32)
    _write_values(network, points, inputs, values)
    return values[: len(points)].astype(np.float64)


@lean_kernel
def _write_values(network: ValueNetwork, points: Floats, inputs: Floats, values: Floats) -> None:
    for row in range(len(points)):
        _place(inputs, row, network.scaling, points, row)
    _evaluate(network, inputs, len(points), values)


@lean_kernel
def total_outcomes(
    rows: Floats, count: int, parameters: tuple[ValueNetwork, Scratch], totals: Floats
) -> None:
    """Total the listed outcomes of whole actions, valuing each distinct state once."""
    network, scratch = parameters
    links, keys, counted, mask, distinct = scratch.links, scratch.keys, network.scaling[2], 15, 0
    while mask < 2 * count:
        mask += mask + 1
    for place in range(mask + 1):
        links[1, place] = 0
    for row in range(count):
        if not rows[row, GOES_ON]:
            continue
        key = row_key(rows, row, counted)
        place = _signed(key) & mask
        found = _signed(links[1, _u(place)])
        while found and keys[_u(found)] != key:
            place = (place + 1) & mask
            found = _signed(links[1, _u(place)])
        if not found:
            _place(scratch.inputs, _signed(distinct), network.scaling, rows, row)
            found = distinct = distinct + 1
            links[1, _u(place)], keys[_u(found)] = found, key
        links[0, row] = found - 1
    _evaluate(network, scratch.inputs, _signed(distinct), scratch.values)
    total = 0.0
    for row in range(count):
        # The constant is taken off an ending rather than added to the rest, to spare rounding.
        later = (
            np.float64(scratch.values[links[0, row]]) if rows[row, GOES_ON] else -network.constant
        )
        total += rows[row, CHANCE] * (rows[row, REWARD] + network.lookahead_weight * later)
        if row + 1 == count or rows[row + 1, SLOT] != rows[row, SLOT]:
            totals[int(rows[row, SLOT])], total = total, 0.0


COMPILED_FORMS[total_outcomes] = None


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
