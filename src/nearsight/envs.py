"""Tetris for Gymnasium: ``gymnasium.make("nearsight.envs:nearsight/Tetris-v0", height=10)``."""

from nearsight.core.errors import import_extra

import_extra("gymnasium", extra="gymnasium").register(
    "nearsight/Tetris-v0", entry_point="nearsight.domains.tetris.environment:TetrisEnv"
)
