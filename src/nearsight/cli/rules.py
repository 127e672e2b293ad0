"""The work of the commands that make, explain by and export simple rules."""

from functools import partial
from pathlib import Path
from typing import Any

import nearsight
from nearsight.cli import records
from nearsight.cli.opening import objective_arguments, with_limits
from nearsight.cli.options import LimitFlags, ReportFlags, Request, ScoringRequest
from nearsight.cli.runs import open_scoring
from nearsight.cli.session import RECORD, Session, check_no_search, page, started
from nearsight.core.errors import InputError, NeedsProblemError
from nearsight.core.simulator import Simulator
from nearsight.io.spreadsheet import write_csv
from nearsight.report.results import Report
from nearsight.report.sections import Medium


def simplify(request: ScoringRequest, flags: LimitFlags, policy: str | None, leaves: int) -> None:
    request, limits = with_limits(request, flags)
    check_no_search(request.run.out)
    writes = "policy.json", "result.json", "report.html"
    with started(
        request.run, reads=[request, policy], writes=writes, removes=["policy.csv"]
    ) as session:
        opened, objective, scoring = open_scoring(request)
        problem, original = opened.problem, opened.policy(policy)
        if original is None:
            original = session.call(nearsight.solve, problem, **objective, **limits)
        settings = objective | scoring | limits
        found = session.call(nearsight.simplify, problem, original, max_leaves=leaves, **settings)
        report = partial(Report, found, unit=request.report.unit)
        files = {
            "policy.json": partial(nearsight.save_policy, found.policy),
            "policy.csv": None,
            "result.json": RECORD,
            "report.html": page(request.name, ReportFlags(), report(Medium.PAGE).sections),
        }
        session.emit(partial(_tree_record, found), report(Medium.TERMINAL).sections, files)


def _tree_record(found: Any) -> dict[str, Any]:
    rules = [{"if": test or None, "action": action} for test, action in found.policy.rules()]
    record = records.solution_record(found) | {"rules": rules}
    return record | ({"depends_on_step": found.policy.uses_step} if found.horizon else {})


def explain_simulator(
    session: Session, request: Request, simulator: Simulator, policy: Any, step: int
) -> None:
    is_solved = isinstance(policy, nearsight.Solution)
    objective = {} if is_solved else objective_arguments(request.objective)
    why = session.call(nearsight.explain, simulator, policy, step=step, **objective)
    report = partial(Report, why, unit=request.report.unit)
    files = {
        "explanation.json": RECORD,
        "explanation.csv": lambda path: write_csv(why.to_frame().to_dict(), path),
        "explanation.html": page(request.name, request.report, report(Medium.PAGE).sections),
    }

    def record() -> dict[str, Any]:
        own = {"agreement": why.agreement, "rows": why.to_frame().to_dicts()}
        return records.objective_record(why) | own | {"simplified": _tree_record(why.simplified)}

    session.emit(record, report(Medium.TERMINAL).sections, files)


def export(saved: Path, out: Path) -> None:
    from nearsight.io.policies.export import SIMPLIFY_FIRST

    try:
        policy = nearsight.load_policy(saved)
    except NeedsProblemError:
        raise InputError(
            f"the policy in {saved} needs its problem, to look ahead or to tell what is allowed; "
            f"{SIMPLIFY_FIRST}. If it is a tree already, allow it more leaves"
        ) from None
    nearsight.export_policy(policy, out)
    print(f"Saved in {out}")
