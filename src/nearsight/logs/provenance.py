"""Recognising a policy that was learned from the very rows that are to judge it.

A policy from nearsight carries a fingerprint of its log. A copy in a table or a mapping has lost
that, but may still give itself away by fitting the log's noise.
"""

import zlib
from base64 import b64decode, b64encode
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtr

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.logs.counts import Counts, Tally

# A fingerprint keeps the smallest hashes of runs of rows, which are the same sample in any log.
KEPT_HASHES, LONGEST_RUN = 128, 256
# Runs are made so long that fewer than this share of them recur by chance.
RECURRING = 0.01
# Two logs share rows if so many hashes match, and such a share of those that could.
FEWEST_MATCHES, SHARED = 3, 0.1
# The level of the test for fitted noise. About 1 policy from elsewhere in 100 then fails it.
FALSE_ALARMS = 0.05
_MIXER = np.uint64(0x9E3779B97F4A7C15)

Hashes = NDArray[np.uint64]


def log_fingerprint(whole: Counts) -> str:
    """Return the checksum of the counts, then the length of a run and a sample of runs' hashes."""
    hashes, length = _row_hashes(whole.tally), 1
    while length <= min(LONGEST_RUN, len(hashes)):
        count = min(8 * KEPT_HASHES, len(hashes))
        smallest = np.unique(np.partition(hashes, count - 1)[:count])
        if len(smallest) >= (1 - RECURRING) * count:
            sample = b64encode(smallest[:KEPT_HASHES].astype("<u8").tobytes()).decode()
            return f"{whole.checksum} {length} {sample}"
        hashes, length = _mixed(hashes[:-length], hashes[length:]), 2 * length
    return whole.checksum


def shares_rows(fingerprint: str, whole: Counts) -> bool:
    """Tell whether the log with this fingerprint has many of its rows in common with this one."""
    checksum, _, runs = fingerprint.partition(" ")
    if checksum == whole.checksum:
        return True
    with suppress(ValueError):  # Version 1.1 saved only the checksum.
        wanted, sample = runs.split()
        theirs = np.frombuffer(b64decode(sample), "<u8")
        hashes, length = _row_hashes(whole.tally), 1
        while length < min(int(wanted), LONGEST_RUN):
            hashes, length = _mixed(hashes[:-length], hashes[length:]), 2 * length
        ours, times = np.unique(hashes[hashes <= theirs.max()], return_counts=True)
        matches = np.count_nonzero(np.isin(theirs, ours[times == 1]))
        return bool(matches >= max(FEWEST_MATCHES, SHARED * min(len(theirs), len(ours))))
    return False


def fits_the_noise(whole: Counts, choices: Ints, values: Floats, discount: float) -> bool:
    """Tell whether a policy's choices, which have these values, are too good to be true.

    Noise alone makes the actions of each state differ, by a sum of squares that is chi-squared.
    Choices made without seeing that noise can account for one degree of freedom of it, whatever
    their real merit. Those that account for much more have seen it.
    """
    tally, visits = whole.tally, whole.visits
    states, played = tally.pair_states, choices[tally.pair_states] == tally.pair_actions
    means, squares = whole.backups(values, discount)
    total, own, actions = (whole.by_state(one) for one in (visits, visits * played, visits > 0))
    variances = whole.by_state(squares) / np.maximum(total - actions, 1)
    usable = (own > 0) & (own < total) & (variances > 0)
    if not usable.any():
        return False
    leads = means - (whole.by_state(visits * means) / np.maximum(total, 1))[states]
    spread = whole.by_state(visits * leads**2)[usable] / variances[usable]
    errors = np.sqrt(variances * (total - own) / np.maximum(own * total, 1))
    merits = whole.by_state(leads * played)[usable] / errors[usable]
    # The best of n noises is below the root of 2 log n, so a greater lead is real.
    could_be_luck = 0 < merits.mean() < np.sqrt(2 * np.log(actions[usable])).mean()
    unexplained = max(spread.sum() - len(merits) * merits.mean() ** 2, 0)
    return bool(
        could_be_luck and chdtr(np.sum(actions[usable] - 1) - 1, unexplained) < FALSE_ALARMS
    )


def _row_hashes(tally: Tally) -> Hashes:
    """Hash each row by its labels, and alike whether its number was read as a reward or a cost."""
    log = tally.log
    hashes = _mixed(_label_hashes(log.actions)[log.choices], _bits(np.abs(log.rewards)))
    if tally.points is None:
        return _mixed(hashes, _label_hashes(tally.states)[log.origins])
    for component in tally.points.T:
        hashes = _mixed(hashes, _bits(component)[log.origins])
    return hashes


def _label_hashes(labels: Labels) -> Hashes:
    return np.array([zlib.crc32(str(label).encode()) for label in labels.tolist()], np.uint64)


def _bits(numbers: Floats) -> Hashes:
    """Keep single precision, which survives being saved by a spreadsheet."""
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32).view(np.uint32).astype(np.uint64)


def _mixed(first: Hashes, second: Hashes) -> Hashes:
    mixed = first * _MIXER
    mixed += second
    mixed ^= mixed >> np.uint64(32)
    mixed *= _MIXER
    return mixed
