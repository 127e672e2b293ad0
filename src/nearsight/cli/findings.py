"""The three things that `nearsight bounds` can find out, each as JSON, text and plots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from nearsight import theory
from nearsight.cli.session import RECORD, Session
from nearsight.core.checks import check_fraction, check_planning_discount
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.problems import Problem
from nearsight.core.solver import Solver
from nearsight.report import bounds
from nearsight.report.sections import Section, ShownTable
from nearsight.report.wording import format_bound
from nearsight.theory.bounds import check_reward_span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nearsight.tasks.task import Job

NO_BOUND = "No bound applies at discount 1, where the horizon is endless."
PICTURES = (
    "bounds.png",
    "errors-by-iteration.png",
    "errors-by-horizon.png",
    "errors-distribution.png",
)
PLANNING_DISCOUNTS = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)


@dataclass(frozen=True)
class Finding:
    """`figures` is called only when they are to be saved, since Matplotlib is slow to load."""

    record: Mapping[str, Any]
    tables: Sequence[ShownTable]
    sentences: Sequence[str]
    figures: Callable[[], Mapping[str, Figure]] = dict

    def emit(self, session: Session) -> None:
        files = {"result.json": RECORD} | dict.fromkeys(PICTURES)
        if session.folder:
            from nearsight.report.plots.style import save_figure

            files |= {
                f"{name}.png": partial(save_figure, one) for name, one in self.figures().items()
            }
        sections = [Section("tables", "", self.tables), Section("finding", "", self.sentences)]
        session.emit(lambda: self.record, lambda: sections, files)


def of_problem(
    problem: Problem,
    solver: Solver | None,
    discount: float | None,
    chosen: list[float] | None,
    session: Session,
    *,
    errors: bool,
    lookahead_weight: float | None,
    minimize: bool,
) -> Finding:
    from nearsight.api.settings import open_job

    with open_job(
        problem,
        discount=1.0,
        minimize=minimize,
        solver=solver,
        lookahead_weight=lookahead_weight,
        rng=session.run.seed,
        jobs=session.run.jobs,
        progress=session.progress,
    ) as (job, _):
        return (of_errors if errors else of_model)(job, discount, chosen)


def from_numbers(
    discount: float,
    epsilon: float,
    min_reward: float,
    max_reward: float,
    chosen: list[float] | None,
) -> Finding:
    """Minimise the global bound, and tabulate it at any chosen planning discounts."""
    best = theory.global_bound_discount(discount=discount, epsilon=epsilon)
    check_reward_span(min_reward, max_reward)
    given = {
        "discount": discount,
        "epsilon": epsilon,
        "min_reward": min_reward,
        "max_reward": max_reward,
    }

    def bound(planning: float) -> float | None:
        check_planning_discount(planning, discount)
        return None if discount == 1 else theory.global_bound(planning_discount=planning, **given)

    table = {planning: bound(planning) for planning in sorted({*(chosen or ()), best, discount})}
    threshold = theory.epsilon_threshold(discount=discount)
    record = given | {
        "planning_discount": best,
        "bound": table[best],
        "epsilon_threshold": threshold,
        "rows": [{"planning_discount": at, "bound": size} for at, size in table.items()],
        "note": NO_BOUND if discount == 1 else None,
    }
    if discount == 1:
        guess = f"Proposition 6 still suggests planning at {best:.6g}, but only as a heuristic."
        return Finding(record, [], [NO_BOUND, guess])
    columns = [
        bounds.discount_column(table),
        bounds.bound_column("Bound on the loss", table.values()),
    ]
    sentences = [
        f"The bound is least at planning discount {best:.6g}, where it is {table[best]:.8g}.",
        f"It favours a discount below {discount:g} whenever epsilon exceeds {threshold:.6g}."
        if discount > 0
        else "At discount 0 there is no lower discount to plan at.",
        "It holds in the limit of many iterations. The true loss may be least elsewhere.",
    ]
    return Finding(record, [ShownTable(columns, stressed=(list(table).index(best),))], sentences)


def of_model(job: Job, discount: float | None, chosen: list[float] | None) -> Finding:
    """Set a solver's true loss beside every bound, at each planning discount."""
    from nearsight.api.settings import checked_objective
    from nearsight.theory.losses import bound_profile

    problem, run = job.task.problem, job.run
    if not isinstance(problem, Model):
        raise InputError(
            "bounds need a model, whose probabilities are known; for a simulator, add --errors"
        )
    discount = checked_objective(problem, discount).discount
    grid = chosen or [*(each for each in PLANNING_DISCOUNTS if each < discount), discount]
    rows = bound_profile(
        problem,
        job.solver,
        sorted(set(grid)),
        discount=discount,
        lookahead_weight=job.lookahead_weight,
        seed=run.seed,
        jobs=run.jobs,
        progress=run.progress,
    )
    proven = {row.planning_discount: min(row.bounds.values()) for row in rows if row.bounds}
    best, bound = min(reversed(proven.items()), key=lambda item: item[1], default=(None, None))
    note = (
        NO_BOUND
        if discount == 1
        else None
        if proven
        else "Every fit diverged, so none has a bound."
    )
    record = {
        "discount": discount,
        "planning_discount": best,
        "bound": bound,
        "rows": rows,
        "note": note,
    }
    tables = [bounds.loss_table(rows), *([] if note else [bounds.bound_table(rows)])]
    least = format_bound(bound)
    sentence = note or f"The least bound is {least}, at planning discount {best:g}."

    def figures() -> dict[str, Figure]:
        from nearsight.report.plots.bounds import bounds_figure

        return {"bounds": bounds_figure(rows)}

    return Finding(record, tables, [sentence], figures)


def of_errors(job: Job, discount: float | None, chosen: list[float] | None) -> Finding:
    """Measure one-step errors. A discount only limits the planning discounts tried by default."""
    from nearsight.theory import error_analysis

    usual = error_analysis.PLANNING_DISCOUNTS
    highest = 1 if discount is None else check_fraction("discount", discount)
    analysis = theory.analyze_errors(
        job.task.problem,
        solver=job.solver,
        planning_discounts=chosen or [each for each in usual if each <= highest] or [highest],
        lookahead_weight=job.lookahead_weight,
        rng=job.run.seed,
        jobs=job.run.jobs,
        progress=job.run.progress,
    )
    keys = ("planning_discount", "diverged", "settled", "iterations")
    record = vars(analysis) | {
        "traces": [{key: getattr(trace, key) for key in keys} for trace in analysis.traces]
    }
    sentences = [
        bounds.ASSUMPTION,
        bounds.growth_sentence("The largest error", analysis.growth),
        bounds.growth_sentence("The root mean square", analysis.rms_growth),
    ]

    def figures() -> dict[str, Figure]:
        from nearsight.report.plots.bounds import error_figures

        return error_figures(analysis)

    return Finding(record, [bounds.error_table(analysis)], sentences, figures)
