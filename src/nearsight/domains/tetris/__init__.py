"""Tetris, the paper's experiment.

`rules` and `readable_features` say what the game is. `kernel` plays it fast, from the vector
code that `steps` gathers out of `boards`, `features`, `merits` and `skyline`.
"""

from nearsight.core.simulator import Simulator


def tetris(*, height: int = 20, fatal_moves: str = "excluded") -> Simulator:
    """Clear lines on a board 10 wide, for a point each. The discount is 1.

    An action is ``10 * rotation + column``. A state is a vector: the piece to play, the last
    move's landing height and eroded cells, then the cells row by row from the floor, with four
    spare rows on top. The feature sets are `bertsekas`, `dellacherie-thiery` and `combined`.

    Parameters
    ----------
    height
        From 4 to 24. The game ends when a column is higher than this after rows are cleared.
    fatal_moves
        `excluded` plays a move that ends the game only when all do. `allowed`, as in the paper,
        lets it compete with the others.
    """
    from nearsight.domains.tetris.game import Game  # It loads Numba, which small models do without.

    return Game.checked(height, fatal_moves).simulator()
