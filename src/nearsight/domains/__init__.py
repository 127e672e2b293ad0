"""Built-in problems. Each is a function whose parameters all have defaults."""

from nearsight.domains.blackjack import blackjack
from nearsight.domains.inventory import inventory
from nearsight.domains.tabular import chain_walk, garnet, grid, queue
from nearsight.domains.tetris import tetris

__all__ = ["blackjack", "chain_walk", "garnet", "grid", "inventory", "queue", "tetris"]
