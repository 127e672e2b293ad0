"""Going through every way in which the draws of a function can fall.

A function is run again and again. The tape holds an entry for each draw of a run, and is turned
between runs like an odometer: the last draw with another value left takes it, and later draws
start over. All of this runs on a list in Python, and compiles for an array.
"""

import math
from typing import Any

# The tail of a count is cut where the chance of getting to it is below this.
NEGLIGIBLE = 1e-12
MOST_DRAWS, MOST_IN_A_RUN = 5_000_000, 2000
_LONGEST_UNCUT_RUN, _MOST_UNCUT_TRIALS = 40, 100
# Below this mean the chance of 0 is no underflow. Above it, the lower tail is left out too.
_SMALL_MEAN, _DEVIATIONS = 200.0, 9.0
# Bounds that differ by less than this share, such as a cumulative sum and 1, count as equal.
_ROUNDING = 1e-14

# The head of the tape: where the next entry is, where those of the last run end, the chance of
# the run so far, the draws and the chance cut since the first run, and two facts about all runs.
CURSOR, _KNOWN, CHANCE, _DRAWN, CUT, LARGEST_CUT, TRUNCATED = range(7)
_HEAD = 7
# An entry: the value, its chance, and above 0 if another follows, for a count that one's chance.
_VALUE, _MASS, _FOLLOWING = range(3)
_WIDTH = 3
# The entry of a uniform draw holds the bounds that comparisons have put on it.
_LOW, _HIGH = _VALUE, _MASS
TAPE_LENGTH = _HEAD + _WIDTH * MOST_IN_A_RUN


class TooManyDrawsError(Exception):
    """The ways in which a step can go are too many to list."""


class NegligibleRunError(Exception):
    """A loop of draws has gone on for so long that it is given up."""


def begin(tape: Any) -> None:
    tape[CURSOR] = tape[_KNOWN] = _HEAD
    tape[CHANCE], tape[_DRAWN], tape[CUT] = 1.0, 0, 0.0


def turn(tape: Any) -> bool:
    """Prepare the next run, and return whether there is one."""
    at = int(tape[CURSOR]) - _WIDTH
    while at >= _HEAD and tape[at + _FOLLOWING] == 0:
        at -= _WIDTH
    if at < _HEAD:
        tape[LARGEST_CUT] = max(tape[LARGEST_CUT], tape[CUT])
        return False
    tape[at + _VALUE] += 1
    tape[at + _MASS] = tape[at + _FOLLOWING]
    tape[CURSOR], tape[_KNOWN], tape[CHANCE] = _HEAD, at + _WIDTH, 1.0
    return True


def _entry(tape: Any) -> int:
    """Return where the next draw is kept. A draw that is new has the value 0 and the mass 0."""
    at = int(tape[CURSOR])
    tape[_DRAWN] += 1
    if at >= tape[_KNOWN]:
        if at == len(tape) or tape[_DRAWN] > MOST_DRAWS:
            raise TooManyDrawsError
        if at > _HEAD + _WIDTH * _LONGEST_UNCUT_RUN and tape[CHANCE] < NEGLIGIBLE:
            raise NegligibleRunError("a loop of draws has no limit")
        tape[at + _VALUE] = tape[at + _MASS] = tape[at + _FOLLOWING] = 0
    tape[CURSOR] = at + _WIDTH
    return at


def equally_likely(tape: Any, count: int) -> int:
    """Draw a position below `count`."""
    if count < 1:
        raise ValueError("there is nothing to draw from")
    if count > MOST_DRAWS:
        raise TooManyDrawsError
    at = _entry(tape)
    tape[at + _FOLLOWING] = tape[at + _VALUE] + 1 < count
    tape[CHANCE] /= count
    return int(tape[at + _VALUE])


def weighted(tape: Any, count: int, chances: Any) -> int:
    """Draw a position below `count`, passing over those that have no chance."""
    at = _entry(tape)
    if tape[at + _MASS] == 0:
        total = least = 0.0
        for chance in chances:
            total, least = total + chance, min(least, chance)
        if len(chances) != count or least < 0 or not abs(total - 1) < 1e-6:
            raise ValueError("p must be probabilities that sum to 1, one for each option")
    value = int(tape[at + _VALUE])
    while chances[value] == 0:
        value += 1
    following = value + 1
    while following < count and chances[following] == 0:
        following += 1
    tape[at + _VALUE], tape[at + _MASS], tape[at + _FOLLOWING] = value, 1, following < count
    tape[CHANCE] *= chances[value]
    return value


def _counted(tape: Any, at: int, base: float, slope: float, negligible: float) -> int:
    """Draw a count whose chances go ``P(k + 1) / P(k) = (base + slope * k) / (k + 1)``."""
    value, mass = tape[at + _VALUE], tape[at + _MASS]
    ratio = (base + slope * value) / (value + 1)
    tape[at + _FOLLOWING] = following = mass * ratio
    # The ratio never rises, so a geometric series bounds the tail.
    if tape[CHANCE] * following < negligible * (1 - ratio):
        tail = following / (1 - ratio)
        tape[CUT] += tape[CHANCE] * tail * (at + _WIDTH >= tape[_KNOWN])
        tape[at + _FOLLOWING], mass = 0, mass + tail
    tape[CHANCE] *= mass
    return int(value)


def poisson(tape: Any, mean: float) -> int:
    at = _entry(tape)
    if tape[at + _MASS] == 0:
        if not 0 <= mean < math.inf:
            raise ValueError("lam must be finite, and 0 or more")
        least = _least_count(mean)
        logarithm = least * math.log(mean) - math.lgamma(least + 1.0) if least else 0.0
        tape[at + _VALUE], tape[at + _MASS] = least, math.exp(logarithm - mean)
    return _counted(tape, at, mean + 0.0, 0.0, NEGLIGIBLE)


def binomial(tape: Any, trials: int, chance: float) -> int:
    """Count the rarer of successes and failures, whose lower tail is the thin one."""
    at, rarer = _entry(tape), min(chance, 1.0 - chance)
    if tape[at + _MASS] == 0:
        if not (0 <= chance <= 1 and trials >= 0):
            raise ValueError("n must be 0 or more, and p between 0 and 1")
        least = _least_count(trials * rarer)
        logarithm = (trials - least) * math.log1p(-rarer)
        if least:
            logarithm += least * math.log(rarer) + math.lgamma(trials + 1.0)
            logarithm -= math.lgamma(least + 1.0) + math.lgamma(trials - least + 1.0)
        tape[at + _VALUE], tape[at + _MASS] = least, math.exp(logarithm)
    odds, negligible = rarer / (1 - rarer), NEGLIGIBLE * (trials > _MOST_UNCUT_TRIALS)
    count = _counted(tape, at, trials * odds, -odds, negligible)
    return count if chance <= 0.5 else trials - count


def geometric(tape: Any, chance: float) -> int:
    at = _entry(tape)
    if tape[at + _MASS] == 0:
        if not 0 < chance <= 1:
            raise ValueError("p must be above 0, and at most 1")
        tape[at + _MASS] = chance
    return 1 + _counted(tape, at, 1.0 - chance, 1.0 - chance, NEGLIGIBLE)


def _least_count(mean: float) -> int:
    return int(mean - _DEVIATIONS * math.sqrt(mean)) if mean > _SMALL_MEAN else 0


def uniform(tape: Any) -> int:
    """Draw from 0 to 1 without settling on a value, and return where the draw is kept."""
    at = _entry(tape)
    tape[at + _LOW], tape[at + _HIGH] = 0.0, 1.0
    return at


def is_below(tape: Any, draw: int, bound: float) -> bool:
    """Compare a uniform draw with a number, and hold it to the answer."""
    low, high = tape[draw + _LOW], tape[draw + _HIGH]
    if not bound > low * (1 + _ROUNDING):
        return False
    if bound >= high * (1 - _ROUNDING):
        return True
    at = _entry(tape)
    below = tape[at + _FOLLOWING] = tape[at + _VALUE] == 0
    tape[CHANCE] *= (bound - low if below else high - bound) / (high - low)
    tape[draw + (_HIGH if below else _LOW)] = bound
    return below
