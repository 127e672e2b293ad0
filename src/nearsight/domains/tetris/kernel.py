"""The compiled loops: greedy play, regression rows of what was played, and many games abreast."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.streams import GOING_ON, TERMINATED, TRUNCATED
from nearsight.domains.tetris import skyline
from nearsight.domains.tetris.boards import LINES, N_FIELDS, move_tables
from nearsight.domains.tetris.merits import LINE_PRICE
from nearsight.domains.tetris.rules import PIECES, moves
from nearsight.domains.tetris.steps import (
    HISTORY_LENGTH,
    best_move,
    best_quiet_move,
    danger_at,
    make_move,
    merit_at,
    write_features,
)
from nearsight.jit import kernel_cache, lanes
from nearsight.jit.lanes import LANES, trailing_zeros

_MOVES = move_tables()
_MOVE_COUNTS = np.array([len(moves(piece)) for piece in range(len(PIECES))])
_PANEL_INTS, _PANEL_RANGES = skyline.panel_ints(), skyline.panel_ranges()


class Kernel(NamedTuple):
    play: Callable[..., tuple[int, int]]
    describe: Callable[..., None]
    play_each: Callable[..., tuple[Floats, Floats, Ints]]


def _source_checksum() -> int:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(lanes.__file__)]
    return zlib.crc32(b"".join(map(Path.read_bytes, sources)))


@cache
def kernel(name: str) -> Kernel:
    """Return the loops for the feature set called `name`."""
    if numba.config.DISABLE_JIT:
        raise InputError("Tetris is played by compiled code alone; unset NUMBA_DISABLE_JIT")
    has_short_cut = name == skyline.SKYLINE_FEATURES
    # Numba's cache sees a closure's variables, but not the other files that these loops expand.
    checksum = _source_checksum()

    @kernel_cache.kernel()
    def play(
        history: Ints,
        wall: int,
        pieces: Ints,
        prices: Floats,
        panels: Floats,
        age: int,
        max_steps: int,
        episodes: int,
        rewards: Floats,
        endings: Ints,
    ) -> tuple[int, int]:
        """Play from `history[:, 0]`; return the steps played and the last game's age."""
        _ = checksum
        scratch = np.zeros(skyline.SCRATCH, np.float32)
        merit = merit_at(name, history, 0, wall, prices)
        for step in range(len(pieces)):
            piece, is_over, made = pieces[step], False, -1
            table = _MOVES[piece]
            if has_short_cut:
                merit -= np.float32(history[LINES, step]) * prices[LINE_PRICE]
                first, stop = _PANEL_RANGES[piece], _PANEL_RANGES[piece + 1]
                slot, merit, clearing = best_quiet_move(
                    history, step, wall, merit, first, stop, _PANEL_INTS, panels, prices, scratch
                )
                while clearing:
                    made, clearing = trailing_zeros(clearing), clearing & clearing - 1
                    is_over = make_move(history, step, wall, table, made)
                    rival = merit_at(name, history, step + 1, wall, prices)
                    if (rival > merit) | (rival == merit) & (made < slot):
                        slot, merit = made, rival
            else:
                slot = best_move(name, history, step, wall, table, _MOVE_COUNTS[piece], prices)
            if slot != made:
                is_over = make_move(history, step, wall, table, slot)
            rewards[step], endings[step], age = history[LINES, step + 1], GOING_ON, age + 1
            if is_over:
                for field in range(N_FIELDS):
                    history[field, step + 1] = 0
                endings[step], age, episodes = TERMINATED, 0, episodes - 1
                merit = np.float32(0)
                if episodes == 0:
                    return step + 1, 0
            elif age == max_steps:
                endings[step] = TRUNCATED
                return step + 1, 0
        return len(pieces), age

    @kernel_cache.kernel()
    def describe(
        history: Ints,
        wall: int,
        weights: Floats,
        planning_discount: float,
        rewards: Floats,
        endings: Ints,
        features: Floats,
        errors: Floats,
    ) -> None:
        """Fill in the features, one to a row, and the errors of the steps just played."""
        _ = checksum
        constant, short_weights = weights[0], weights.astype(np.float32)
        values = np.empty(HISTORY_LENGTH, np.float32)
        for step in range(0, len(rewards) + 1, LANES):
            write_features(name, history, step, wall, short_weights, features, values)
        for step in range(len(rewards)):
            later = 0.0 if endings[step] == TERMINATED else constant + values[step + 1]
            errors[step] = rewards[step] + planning_discount * later - (constant + values[step])

    @kernel_cache.kernel()
    def play_each(
        history: Ints,
        wall: int,
        pieces: Ints,
        prices: Floats,
        boards: Ints,
    ) -> tuple[Floats, Floats, Ints]:
        """Play a row of `pieces` on each row of `boards`; return lines, endings and danger."""
        _ = checksum
        lines, endings = np.zeros(len(boards)), np.zeros(len(boards))
        danger = np.empty(len(boards), np.intp)
        for game in range(len(boards)):
            for field in range(N_FIELDS):
                history[field, 0] = boards[game, field]
            for step, piece in enumerate(pieces[game]):
                table = _MOVES[piece]
                slot = best_move(name, history, step, wall, table, _MOVE_COUNTS[piece], prices)
                is_over = make_move(history, step, wall, table, slot)
                lines[game] += history[LINES, step + 1]
                if is_over:
                    endings[game] += 1
                    for field in range(N_FIELDS):
                        history[field, step + 1] = 0
            for field in range(N_FIELDS):
                boards[game, field] = history[field, pieces.shape[1]]
            danger[game] = danger_at(history, pieces.shape[1], wall)
        return lines, endings, danger

    return Kernel(play, describe, play_each)
