"""Pieces a second on 10×20 Tetris, beside a plain compiled player timed in the same run.

    python benchmarks/tetris.py [COMMAND]

COMMAND, if given, runs another program whose output ends with its pieces per CPU second.
Set NUMBA_CPU_NAME=generic to measure without any of this processor's extensions.
"""

import logging
import resource
import subprocess
import sys
import time

import numba
import numpy as np

import nearsight as ns
from nearsight.domains.tetris import rules

GAME = ns.domains.tetris()
REPEATS = 3


def plain_tables():
    """Give each move a bit mask for each column, and each piece its number of moves."""
    masks = np.zeros((7, 34, 10), np.int64)
    for piece in range(7):
        for slot, (rotation, left) in enumerate(rules.moves(piece)):
            for offset, cells in enumerate(rules.rotations(piece)[rotation].T):
                masks[piece, slot, left + offset] = (1 << np.flatnonzero(cells)).sum()
    return masks, np.array([len(rules.moves(piece)) for piece in range(7)])


@numba.njit
def plain_value(board, weights):
    value, tallest, previous = weights[0], 0, 0
    for at in range(10):
        column, height = board[at], 0
        while column:
            value += weights[21] * (1 - (column & 1))
            column, height = column >> 1, height + 1
        value += weights[1 + at] * height + (at > 0) * weights[10 + at] * abs(height - previous)
        tallest, previous = max(tallest, height), height
    return value + weights[20] * tallest if tallest <= 20 else -1e9


@numba.njit
def plain_drop(board, mask, after):
    row, full, lines = 20, -1, 0
    while row > 0:
        overlap = 0
        for at in range(10):
            overlap |= board[at] & mask[at] << row - 1
        if overlap:
            break
        row -= 1
    for at in range(10):
        after[at] = board[at] | mask[at] << row
        full &= after[at]
    while full:
        below = (full - 1) & ~full
        for at in range(10):
            after[at] = after[at] & below | after[at] >> 1 & ~below
        full, lines = full >> 1 & ~below, lines + 1
    return lines


@numba.njit
def plain_player(masks, counts, weights, pieces):
    """The baseline: bit boards in scalar code, one move after another, with no learning."""
    board, after, lines = np.zeros(10, np.int64), np.zeros(10, np.int64), 0
    for piece in pieces:
        best, choice = -np.inf, 0
        for slot in range(counts[piece]):
            merit = plain_drop(board, masks[piece, slot], after) + plain_value(after, weights)
            if merit > best:
                best, choice = merit, slot
        lines += plain_drop(board, masks[piece, choice], after)
        for at in range(10):
            board[at] = after[at] if best > -1e8 else 0
    return lines


def learn(features, planning_discount, jobs=1, **size):
    solver = ns.FittedValueIteration(features, iterations=12, **size)
    return ns.solve(
        GAME, solver=solver, planning_discount=planning_discount, eval_steps=10, rng=0, jobs=jobs
    )


def speed(job, clock=time.process_time):
    """Return the best rate of a job that returns its number of pieces."""
    rates = []
    for _ in range(REPEATS):
        began = clock()
        rates.append(job() / (clock() - began))
    return max(rates)


def play(policy, steps):
    return ns.evaluate(GAME, policy, steps=steps, rng=0, jobs=1).steps


def peak_megabytes():
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def main(peer):
    skyline, combined = learn("bertsekas", 0.84), learn("combined", 0.9)
    assert np.array_equal(skyline.weights, learn("bertsekas", 0.84, jobs=2).weights)
    pieces, tables = np.random.default_rng(0).integers(7, size=200_000), plain_tables()
    assert plain_player(*tables, skyline.weights, pieces) > 0.39 * len(pieces)

    def baseline():
        plain_player(*tables, skyline.weights, pieces)
        return len(pieces)

    def learning(jobs, **size):
        return speed(lambda: learn("bertsekas", 0.84, jobs, **size).steps, time.monotonic)

    rates = {
        "Baseline: playing `bertsekas`, scalar Numba": speed(baseline),
        "Playing `bertsekas`": speed(lambda: play(skyline.policy, 5_000_000)),
        "Learning `bertsekas`, 100 games an iteration": learning(1, episodes=100),
        "The same on two threads": learning(2, episodes=100),
        "Learning `bertsekas`, 300,000 pieces an iteration": learning(1, steps=300_000),
        "That on two threads": learning(2, steps=300_000),
        "Playing `combined`": speed(lambda: play(combined.policy, 1_500_000)),
    }
    if peer:
        rates["The other program"] = float(subprocess.check_output(peer, text=True).split()[-1])
    print("| Job | Million pieces a second | Times the baseline |\n|---|--:|--:|")
    for job, rate in rates.items():
        print(f"| {job} | {rate / 1e6:.2f} | {rate / next(iter(rates.values())):.1f} |")
    before = peak_megabytes()
    play(skyline.policy, 40_000_000)
    print(f"\nPeak memory: {before:.0f} MB, and {peak_megabytes():.0f} MB after 4×10⁷ more pieces.")


if __name__ == "__main__":
    logging.disable()  # Scores are kept short here, and the notes would say so.
    main(sys.argv[1:])
