"""`nearsight paper`."""

import textwrap
from pathlib import Path
from typing import Annotated

from nearsight.cli.options import RunFlags, Scheduler, flag
from nearsight.core.errors import InputError


def paper(
    *,
    figure: Annotated[
        list[int] | None, flag("Which, from 1 to 6; repeatable. Default: 2 to 6.", "N")
    ] = None,
    quick: Annotated[
        bool, flag("Figure 1 on a lower board, in about a minute.", name="--quick")
    ] = False,
    scheduler: Scheduler = None,
    run: RunFlags,
) -> None:
    """Redraw the figures of Petrik and Scherrer (2008), each with its data as CSV.

    They go to the folder figures, unless --out names another. Figure 1 takes about an hour of
    one core, and goes on from where it stopped when it is run again.
    """
    from nearsight.cli import output
    from nearsight.cli.tune import cluster
    from nearsight.paper.drawing import write_drawing
    from nearsight.paper.figures import FIGURES

    numbers, folder = sorted(set(figure or FIGURES)), run.out or Path("figures")
    if unknown := set(numbers) - {1, *FIGURES}:
        raise InputError(f"there is no figure {min(unknown)} to draw; choose from 1 to 6")
    if 1 not in numbers and (quick or scheduler):
        raise InputError("--quick and --scheduler are for --figure 1")
    written = []
    for number in numbers:
        name = f"figure{number}{'-quick' * (quick and number == 1)}"
        if number in FIGURES:
            drawing = FIGURES[number]()
        else:
            from nearsight.paper.tetris_figure import QUICK, Protocol, figure_1

            with output.working() as progress, cluster(scheduler) as executor:
                drawing = figure_1(
                    QUICK if quick else Protocol(),
                    seed=run.seed,
                    jobs=run.jobs,
                    executor=executor,
                    journal=folder / f"{name}.jsonl",
                    progress=progress,
                )
        picture, table = write_drawing(drawing, folder, name)
        written.append({"figure": number, "png": picture, "csv": table, "caption": drawing.caption})
        if not run.json:
            print(f"Figure {number}: {picture}, {table}")
            print(textwrap.indent(textwrap.fill(drawing.caption, 96), "    "))
            if drawing.summary:
                output.print_table(drawing.summary)
    if run.json:
        print(output.json_text({"figures": written}))
