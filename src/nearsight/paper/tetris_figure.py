"""Figure 1: approximate value iteration on Tetris, at six planning discounts."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nearsight.api.settings import checked_jobs, serial_algebra
from nearsight.core.aliases import Floats, Progress
from nearsight.core.results import Point, Trial
from nearsight.core.solver import Run, child_seed, root_seed
from nearsight.domains import tetris
from nearsight.learners.driver import trained
from nearsight.learners.linear.solver import FittedValueIteration
from nearsight.paper.drawing import Drawing
from nearsight.report.plots.style import COLORS, add_legend, new_figure
from nearsight.report.sections import Column, ShownTable
from nearsight.report.wording import format_number
from nearsight.search.journal import open_journal
from nearsight.search.trials import SearchBudget, TrialRequest, TrialRunner

PLANNING_DISCOUNTS = (0.8, 0.84, 0.88, 0.92, 0.96, 1.0)
# A run's score is the mean of its last iterations, since the earlier ones overshoot.
SETTLED_ITERATIONS = 20


@dataclass(frozen=True)
class Protocol:
    """The size of the experiment. The defaults are the paper's."""

    height: int = 20
    runs: int = 10
    iterations: int = 100
    games: int = 100


QUICK = Protocol(height=10, runs=3)


def _learn(size: Protocol, request: TrialRequest, checkpoint: Progress) -> Trial:
    solver = FittedValueIteration("bertsekas", iterations=size.iterations, episodes=size.games)
    run = Run.planned(
        discount=1.0,
        planning_discount=request.point.planning_discount,
        lookahead_weight=1.0,
        seed=request.seed,
        progress=checkpoint,
    )
    game = tetris(height=size.height, fatal_moves="allowed")
    fit = trained(partial(solver._on_simulator, game), run)
    return Trial(
        planning_discount=run.planning_discount,
        seed=run.seed,
        status=fit.status,
        score=float(np.mean(fit.learning_curve[-SETTLED_ITERATIONS:])),
        steps=fit.steps,
        learning_curve=fit.learning_curve,
    )


def figure_1(
    protocol: Protocol,
    *,
    seed: int,
    jobs: int | None,
    executor: Executor | None,
    journal: Path | None,
    progress: Progress,
) -> Drawing:
    """Learn, or read from the journal, every run of the experiment, and draw them."""
    requests = [
        TrialRequest(Point(planning_discount), child_seed(root_seed(seed), run))
        for run in range(protocol.runs)
        for planning_discount in PLANNING_DISCOUNTS
    ]
    with open_journal(journal) as book, serial_algebra():
        book.claim({"figure": 1, **asdict(protocol), "seed": seed})
        with TrialRunner(
            partial(_learn, protocol),
            SearchBudget(len(requests)),
            book,
            jobs=checked_jobs(jobs),
            executor=executor,
            progress=lambda _, done: progress("learning", done),
        ) as runner:
            trials = runner.run(requests)
    curves = {one: _curves(trials, one, protocol.iterations) for one in PLANNING_DISCOUNTS}
    return _drawing(curves, protocol, trials)


def _curves(trials: Sequence[Trial], planning_discount: float, iterations: int) -> Floats:
    """Return a row for each run. One that diverged scores 0 from then on, and still counts."""
    runs = [one.learning_curve for one in trials if one.planning_discount == planning_discount]
    return np.array([[*run, *[0.0] * (iterations - len(run))] for run in runs], float)


def _drawing(curves: Mapping[float, Floats], protocol: Protocol, trials: list[Trial]) -> Drawing:
    figure, axes = new_figure(xlabel="Iteration", ylabel="Lines a game", height=4.8)
    iterations = np.arange(1, protocol.iterations + 1)
    columns = {"iteration": iterations.tolist()}
    for (planning_discount, runs), color in zip(curves.items(), COLORS, strict=True):
        name = f"{planning_discount:g}"
        low, high = np.quantile(runs, [0.25, 0.75], axis=0)
        axes.fill_between(iterations, low, high, color=color, alpha=0.13, linewidth=0)
        axes.plot(iterations, runs.mean(axis=0), color=color, label=f"planning discount {name}")
        columns[f"mean_{name}"] = runs.mean(axis=0).tolist()
        columns |= {f"run{number}_{name}": run.tolist() for number, run in enumerate(runs, 1)}
    axes.set(xlim=(1, protocol.iterations), ylim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    add_legend(figure)
    caption = (
        f"Figure 1. Fitted value iteration on 10×{protocol.height} Tetris, {protocol.games} games "
        f"an iteration. A line is the mean of {protocol.runs} runs, and its band holds their "
        "middle half. Assumed, as in the authors' program: the greedy step is not discounted, and "
        "fatal moves are allowed after the first iteration. Unlike there, a game's final board is "
        f"not a regression row. {sum(one.steps for one in trials):,} pieces were played, and "
        f"{sum(one.score is None for one in trials)} runs diverged."
    )
    return Drawing(figure=figure, columns=columns, caption=caption, summary=_summary(curves))


def _summary(curves: Mapping[float, Floats]) -> ShownTable:
    settled = np.array([runs[:, -SETTLED_ITERATIONS:].mean(axis=1) for runs in curves.values()])
    statistics = {
        "Lines a game": settled.mean(axis=1),
        "Standard error": settled.std(axis=1, ddof=1) / np.sqrt(settled.shape[1]),
        "Worst run": settled.min(axis=1),
        "Best run": settled.max(axis=1),
    }
    numbers = [
        Column(heading, [format_number(round(value)) for value in values], numeric=True)
        for heading, values in statistics.items()
    ]
    return ShownTable(
        [Column("Planning discount", [f"{one:g}" for one in curves]), *numbers],
        stressed=(int(settled.mean(axis=1).argmax()),),
        remark=f"Each run counts with the mean of its last {SETTLED_ITERATIONS} iterations.",
    )
