"""Built-in problems. Each is a function whose parameters all have defaults."""

from nearsight.domains.blackjack import blackjack
from nearsight.domains.chain_walk import chain_walk
from nearsight.domains.garnet import garnet
from nearsight.domains.grid import grid
from nearsight.domains.inventory import inventory
from nearsight.domains.queue import queue
from nearsight.domains.tetris import tetris

__all__ = ["blackjack", "chain_walk", "garnet", "grid", "inventory", "queue", "tetris"]
