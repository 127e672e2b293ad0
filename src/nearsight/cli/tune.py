"""`nearsight tune`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import nearsight
from nearsight.cli.options import (
    ObjectiveFlags,
    PlanningFlags,
    ProblemName,
    RunFlags,
    Scheduler,
    SolverFlags,
    discount_list,
    flag,
)
from nearsight.cli.problem_flags import ProblemFlags

if TYPE_CHECKING:
    from nearsight.core.search_results import Tuning

SHOWN_CANDIDATES, SHOWN_STATES = 40, 20


def tune(
    name: ProblemName,
    *,
    planning_discount: Annotated[
        str | None, flag("Try only these, beside the discount itself.", "X,Y,...")
    ] = None,
    tune_lookahead: Annotated[
        bool, flag("Search the lookahead weight too.", name="--tune-lookahead")
    ] = False,
    tune_lambda: Annotated[bool, flag("Search λ too.", name="--tune-lambda")] = False,
    max_trials: Annotated[int | None, flag("The budget in training runs.", "N")] = None,
    scheduler: Scheduler = None,
    verbose: Annotated[
        bool, flag("List the candidates and the start of the policy too.", name="--verbose")
    ] = False,
    objective: ObjectiveFlags,
    planning: PlanningFlags,
    solver_flags: SolverFlags,
    problem_flags: ProblemFlags,
    run: RunFlags,
) -> None:
    """Find the planning discount that earns the best real return.

    With --out, an interrupted search goes on from where it stopped when it is run again.
    """
    from nearsight.cli import output, records, saving, showing
    from nearsight.cli.requests import Request

    journal = run.out and run.out / saving.JOURNAL
    request = Request(name, objective, planning, solver_flags, problem_flags, run)
    with request.working() as opened:
        if run.out:
            saving.prepare_folder(run.out, opened.problem, opened.arguments["solver"])
        with cluster(scheduler) as executor:
            found = opened.run(
                nearsight.tune,
                planning_discounts=discount_list(planning_discount),
                tune_lookahead=tune_lookahead,
                tune_lambda=tune_lambda,
                max_trials=max_trials,
                executor=executor,
                journal=journal,
            )
        record = records.tuning_record(found) if run.out or run.json else {}
        if run.out:
            showing.save_result(found, record, run.out)
            opened.arguments["progress"]("writing the report", 0.0)
            _draw(found, opened.problem, name, run.out)
    if run.json:
        print(output.json_text(record))
    else:
        _show(found, opened.problem, run.out, verbose)


def cluster(scheduler: str | None) -> AbstractContextManager[Any]:
    """Give the executor of a Dask cluster, or None."""
    from nearsight.search.cluster import dask_executor

    return nullcontext() if scheduler is None else dask_executor(scheduler)


def _draw(found: "Tuning", problem: Any, name: str, folder: Path) -> None:
    from nearsight.cli.showing import heading
    from nearsight.report.plots import returns_figure
    from nearsight.report.style import save_figure

    save_figure(returns_figure(found), folder / "returns.png")
    nearsight.write_report(found, folder / "report.html", problem=problem, **heading(name))


def _show(found: "Tuning", problem: Any, folder: Path | None, verbose: bool) -> None:
    from nearsight.cli import output, showing
    from nearsight.report.facts import tuning_facts
    from nearsight.report.sentences import verdict_sentence
    from nearsight.report.tables import candidate_table, policy_table

    showing.print_decision(found)
    output.print_sentences([verdict_sentence(found)])
    if verbose:
        output.print_table(candidate_table(found, most=SHOWN_CANDIDATES))
        output.print_table(policy_table(found, most=SHOWN_STATES, problem=problem))
    showing.print_evidence(found, tuning_facts(found), folder)
