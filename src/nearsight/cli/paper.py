"""`nearsight paper`."""

import textwrap
from pathlib import Path
from typing import Annotated

from nearsight.cli.options import flag
from nearsight.core.errors import InputError


def paper(
    *,
    figure: Annotated[list[int] | None, flag("Which; repeatable. Default: all.", "N")] = None,
    out: Annotated[Path, flag("The folder to write to. Default: figures.", "DIR")] = Path(
        "figures"
    ),
    json: Annotated[bool, flag("Print one JSON object and nothing else.", name="--json")] = False,
) -> None:
    """Redraw the figures of Petrik and Scherrer (2008), each with its data as CSV."""
    from nearsight.cli import output
    from nearsight.paper.drawing import write_drawing
    from nearsight.paper.figures import FIGURES

    numbers = sorted(set(figure or FIGURES))
    if unknown := [number for number in numbers if number not in FIGURES]:
        known = ", ".join(map(str, FIGURES))
        raise InputError(f"there is no figure {unknown[0]} to draw; choose from {known}")
    written = []
    for number in numbers:
        drawing = FIGURES[number]()
        picture, table = write_drawing(drawing, out, f"figure{number}")
        written.append({"figure": number, "png": picture, "csv": table, "caption": drawing.caption})
        if not json:
            print(f"Figure {number}: {picture}, {table}")
            print(textwrap.indent(textwrap.fill(drawing.caption, 96), "    "))
    if json:
        print(output.json_text({"figures": written}))
