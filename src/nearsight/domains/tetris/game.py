"""Tetris as a `Simulator`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.streams import GreedyPlay, Stream
from nearsight.domains.tetris import rules
from nearsight.domains.tetris.features import FEATURE_SETS, position_features, start_weights
from nearsight.domains.tetris.rules import Move, Position
from nearsight.domains.tetris.stream import TetrisStream
from nearsight.learners.linear.solver import FittedValueIteration

N_ACTIONS = rules.MOST_ROTATIONS * rules.WIDTH
# Above 24 a column, with the piece on top of it, no longer fits the kernel's arithmetic.
LOWEST, HIGHEST = 4, 24


def pack(position: Position, piece: int) -> Floats:
    last_move = [piece, position.landing_height, position.eroded_cells]
    return np.concatenate([last_move, position.cells.ravel()])


def unpack(state: Floats) -> tuple[Position, int]:
    cells = np.reshape(state[3:], (-1, rules.WIDTH)) > 0
    return Position(cells, float(state[1]), int(state[2])), int(state[0])


def play_action(state: Floats, action: int) -> tuple[Position, int]:
    """Return the next position and the lines cleared."""
    position, piece = unpack(state)
    move = Move(*divmod(int(action), rules.WIDTH))
    if move not in rules.moves(piece):
        raise InputError(f"action {action} is no move of the piece {rules.PIECES[piece]}")
    return rules.play_move(position, piece, move)


def _features(name: str, state: Floats) -> Floats:
    return position_features(name, unpack(state)[0])


def _lookahead(name: str, state: Floats, action: int) -> tuple[float, Floats]:
    after, lines = play_action(state, action)
    return float(lines), position_features(name, after) * (not after.is_over)


@dataclass(frozen=True)
class Game:
    """The readable rules for single steps, and the kernel for whole games."""

    height: int
    exclude_fatal: bool

    @classmethod
    def checked(cls, height: int, fatal_moves: str) -> "Game":
        if fatal_moves not in ("excluded", "allowed"):
            raise InputError(f"fatal_moves must be excluded or allowed, got {fatal_moves!r}")
        height = check_count("height", height, least=LOWEST, most=HIGHEST)
        return cls(height, exclude_fatal=fatal_moves == "excluded")

    def simulator(self) -> Simulator:
        return Simulator(
            reset=self.reset,
            step=self.step,
            actions=N_ACTIONS,
            legal=self.legal,
            max_steps=None,
            discount=1.0,
            lookahead_weight=1.0,
            solver=FittedValueIteration(iterations=30, steps=150_000, exploration=0.0),
            eval_steps=12_000_000,
            steady_endings=True,
            _named_features={name: self.feature_set(name) for name in FEATURE_SETS},
            _frames=self.frames,
        )

    def reset(self, rng: np.random.Generator) -> Floats:
        return pack(rules.empty_position(self.height), int(rng.integers(len(rules.PIECES))))

    def step(
        self, state: Floats, action: int, rng: np.random.Generator
    ) -> tuple[Floats, float, bool]:
        after, lines = play_action(state, action)
        return pack(after, int(rng.integers(len(rules.PIECES)))), float(lines), after.is_over

    def legal(self, state: Floats) -> Bools:
        offered = rules.legal_moves(*unpack(state), exclude_fatal=self.exclude_fatal)
        return np.isin(np.arange(N_ACTIONS), [move.action for move in offered])

    def frames(self, played: Iterable[Any]) -> Iterator[Any]:
        from nearsight.domains.tetris.replay import frames  # It loads Pillow.

        return frames(played, self.height)

    def feature_set(self, name: str) -> FeatureSet:
        start = start_weights(name)
        return FeatureSet(
            function=partial(_features, name),
            lookahead=partial(_lookahead, name),
            start_weights=start,
            rollouts=partial(self._stream, name, start),
        )

    def _stream(self, name: str, start: Floats, play: GreedyPlay, seed: int) -> Stream:
        # The starting weights make every board worth less than an ending, so a learner that was
        # allowed fatal moves would end each of its first games as soon as it could.
        is_first_batch = play.planning_discount is not None and np.array_equal(play.weights, start)
        exclude_fatal = self.exclude_fatal or is_first_batch
        return TetrisStream(
            play, seed, feature_set=name, height=self.height, exclude_fatal=exclude_fatal
        )
