"""Numbers and flags that a caller gives for each state: the start, endings and final rewards."""

from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, find_states, show
from nearsight.core.notes import note

# How far from 1 a sum of probabilities may be, and how far without a note.
SUM_TOLERANCE = 0.005 + 1e-12
SILENT_ROUNDING = 1e-6


def numbers_by_state(name: str, given: Any, states: Labels) -> tuple[Ints, Floats]:
    """Return positions in `states` and their numbers, from a mapping, a Series or an array."""
    if hasattr(given, "items"):
        named = dict(given.items())
        positions = find_states(states, list(named), role=name)
        numbers = flat(as_floats(name, list(named.values())))
    else:
        positions, numbers = np.arange(len(states)), flat(as_floats(name, given))
    if numbers.shape != positions.shape:
        raise InputError(
            f"{name} must hold one number for each of {len(positions):,} states, got shape "
            f"{numbers.shape}; or give a mapping from the states' labels to numbers"
        )
    return positions, numbers


def start_distribution(states: Labels, start: Any) -> Floats:
    """Turn a label, a mapping or an array into a probability for each state. None is uniform."""
    if start is None:
        return np.full(len(states), 1 / len(states))
    if isinstance(start, tuple) and LabelIndex(states).find(start) == NOT_FOUND:
        start = list(start)
    if isinstance(start, Label):
        start = {start: 1.0}
    if np.ma.is_masked(start):
        start = start.filled(0)
    positions, probabilities = numbers_by_state("start", start, states)
    if (wrong := ~(probabilities >= 0)).any():
        state = show(states[positions[wrong][:1]])
        raise InputError(f"start gives state {state} the probability {probabilities[wrong][0]}")
    total = probabilities.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise InputError(f"the probabilities of start sum to {total:.6g}; they must sum to 1")
    if abs(total - 1) > SILENT_ROUNDING:
        note(f"the probabilities of start sum to {total:.6g}, and were rescaled")
    return np.bincount(positions, probabilities, len(states)) / total


def terminal_mask(states: Labels, terminal: Any) -> Bools:
    """Mark the states that are named by their labels, or by a flag for each state."""
    mask = np.zeros(len(states), bool)
    if terminal is None:
        return mask
    if hasattr(terminal, "items"):  # flags by label, in a mapping or a pandas Series
        named = dict(terminal.items())
        if all(isinstance(flag, bool | np.bool_) for flag in named.values()):
            is_numbered = list(named) == list(range(len(states))) and states.dtype.kind != "i"
            terminal = list(named.values()) if is_numbered else [*filter(named.get, named)]
    if isinstance(terminal, np.ndarray):
        terminal = flat(terminal)
    flags = np.asarray(terminal, object)
    if flags.shape == mask.shape and all(isinstance(flag, bool | np.bool_) for flag in flags):
        return flags.astype(bool)
    if flags.shape == mask.shape and len(mask) > 2 and all(flag in (0, 1) for flag in flags):
        raise InputError("terminal looks like a mask of 0s and 1s; give booleans, or only labels")
    mask[find_states(states, terminal, role="terminal")] = True
    return mask


def as_floats(name: str, values: Any) -> Floats:
    """Require a rectangular array of real numbers."""
    return as_numbers(name, values).astype(np.float64, copy=False)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Like `as_floats`, but leave an array of narrow numbers as it is, to save memory."""
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def flat(array: np.ndarray) -> np.ndarray:
    """Take a column of shape (N, 1) as the vector that it holds."""
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
