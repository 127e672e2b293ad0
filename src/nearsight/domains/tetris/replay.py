"""Pictures of a game of Tetris."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from nearsight.core.aliases import Ints
from nearsight.domains.tetris import rules
from nearsight.domains.tetris.game import unpack
from nearsight.simulation.play import Transition

_CELL, _CAPTION = 16, 22
# The background, the seven pieces, and a row that is about to clear.
_COLOURS = (
    "#1d2330", "#56b4e9", "#f0e442", "#cc79a7", "#009e73", "#d55e00", "#e69f00", "#0072b2", "white"
)  # fmt: skip
_CLEARING = len(_COLOURS) - 1


def frames(played: Iterable[Transition], height: int) -> Iterator[Image.Image]:
    """Draw each piece where it lands, and then the rows that it clears."""
    return (_frame(colours[:height], caption) for colours, caption in _scenes(played, height))


def _scenes(played: Iterable[Transition], height: int) -> Iterator[tuple[Ints, str]]:
    colours, lines = rules.empty_position(height).cells.astype(int), 0
    for count, step in enumerate(played, 1):
        position, piece = unpack(step.origin)
        move = rules.Move(*divmod(step.choice, rules.WIDTH))
        colours = np.where(rules.land(position, piece, move), piece + 1, colours)
        full = np.count_nonzero(colours, axis=1) == rules.WIDTH
        lines += int(full.sum())
        caption = "game over" if step.ending else f"pieces {count}   lines {lines}"
        yield colours, caption
        if step.ending:
            return
        if full.any():
            yield np.where(full[:, None], _CLEARING, colours), caption
            colours = np.vstack([colours[~full], np.zeros_like(colours[full])])


def _frame(colours: Ints, caption: str) -> Image.Image:
    rows, columns = colours.shape
    image = Image.new("RGB", (columns * _CELL, rows * _CELL + _CAPTION), _COLOURS[0])
    draw = ImageDraw.Draw(image)
    draw.text((6, 5), caption, fill="white")
    for row, column in np.argwhere(colours):
        left, top = column * _CELL, image.height - (row + 1) * _CELL
        draw.rectangle(
            (left, top, left + _CELL - 2, top + _CELL - 2), _COLOURS[colours[row, column]]
        )
    return image
