"""The work of the commands. Each opens what its flags name, calls a verb, and emits the result."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nearsight
from nearsight.api.reporting import changes_of, with_evidence
from nearsight.cli import records
from nearsight.cli.opening import (
    objective_arguments,
    open_request,
    open_scoring,
    open_weights,
    parsed,
    with_limits,
)
from nearsight.cli.options import (
    LimitFlags,
    PlayedFlags,
    ReportFlags,
    Request,
    RunFlags,
    ScoringRequest,
)
from nearsight.cli.session import JOURNAL, RECORD, Session, check_no_search, cluster, page, started
from nearsight.core.errors import InputError, NeedsProblemError, SolverError
from nearsight.core.explanation import TreeExplanation
from nearsight.core.notes import merged_notes, note
from nearsight.core.policy import FunctionPolicy, TabularPolicy
from nearsight.core.problems import Problem
from nearsight.core.results import Result, Solution, Tuning, objective_fields
from nearsight.core.simulator import Simulator
from nearsight.core.solver import part_of
from nearsight.io.spreadsheet import write_csv, write_policy_csv, write_policy_workbook
from nearsight.report.results import EXPLAINED, Report, score_sections
from nearsight.report.sections import Medium, Section

_WORKBOOK = "policy.xlsx"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

MOST_VALUES = 200


def solve(request: Request, **settings: Any) -> None:
    check_no_search(_places(request)[0])
    with _planning(request) as (session, problem, arguments):
        found = session.call(nearsight.solve, problem, **settings, **arguments)
        _emit_policy(session, request, Report(found, Medium.TERMINAL, request.report.unit, problem))
    _check_solved(found, f". Nothing was saved in {request.run.out}" if request.run.out else "")


def solve_variants(request: Request, given: list[str], **settings: Any) -> None:
    """Solve for each value in turn. A model starts from the policy of the value before."""
    from nearsight.analysis.variants import Variants, carried_over
    from nearsight.report.variants import variant_sections

    (key, texts), unit = _varied_values(given, request), request.report.unit
    follow_on = request.planning.current is None
    found: list[Solution] = []
    writes = "variants.json", "variants.csv", "variants.html"
    with started(request.run, reads=[request], writes=writes) as session:
        for index, text in enumerate(texts):
            parameters = [*(request.problem.parameters or ()), f"{key}={text}"]
            flags = replace(request.problem, parameters=parameters)
            opened, arguments = open_request(replace(request, problem=flags))
            if found and follow_on:
                arguments["current"] = carried_over(found[-1].policy, opened.problem)
            arguments["progress"] = part_of(session.progress, parameters[-1], index, len(texts))
            found.append(session.call(nearsight.solve, opened.problem, **arguments, **settings))
        variants = Variants(key, list(map(parsed, texts)), found, follow_on)

        def write_table(path: Path) -> None:
            write_csv(variants.to_frame().to_dict(), path)

        files = {
            "variants.json": RECORD,
            "variants.csv": write_table if variants.policies else None,
            "variants.html": page(
                request.name, request.report, lambda: variant_sections(variants, Medium.PAGE, unit)
            ),
        }
        session.emit(
            partial(records.variants_record, variants),
            lambda: variant_sections(variants, Medium.TERMINAL, unit),
            files,
        )
    if all(one.policy is None for one in found):
        raise SolverError("the solver diverged for every value; try a lower planning discount")


def _varied_values(given: list[str], request: Request) -> tuple[str, list[str]]:
    """Split the values at commas, but not at those within a list."""
    if len(given) > 1:
        raise InputError("--vary takes one parameter at a time; fix the others with --set")
    key, _, listed = (part.strip() for part in given[0].partition("="))
    try:
        texts = [json.dumps(value) for value in json.loads(f"[{listed}]")]
    except ValueError:
        texts = [text.strip() for text in listed.split(",")]
    if not (key and all(texts) and 2 <= len(set(texts)) == len(texts) <= MOST_VALUES):
        raise InputError(
            f"--vary takes a parameter and 2 to {MOST_VALUES} different values, as in "
            f"repair_cost=70,100,130; got {given[0]!r}"
        )
    if any(pair.partition("=")[0] == key for pair in request.problem.parameters or ()):
        raise InputError(f"{key} is given to both --set and --vary; leave it out of one")
    return key, texts


def tune(request: Request, scheduler: str | None, verbose: bool, **search: Any) -> None:
    with _planning(request, "returns.png") as (session, problem, arguments):
        search["journal"] = session.run.out and session.run.out / JOURNAL
        with cluster(scheduler) as executor:
            found = session.call(nearsight.tune, problem, executor=executor, **search, **arguments)
        medium = Medium.TERMINAL if verbose else Medium.SUMMARY
        _emit_policy(session, request, Report(found, medium, request.report.unit, problem))


def _places(request: Request) -> tuple[Path | None, Path | None]:
    """Return the folder for results, and the workbook for the policy if one is wanted.

    `--out plan.xlsx` means that file and the folder `plan`. A workbook is answered with one.
    """
    if (out := request.run.out) and out.suffix.lower() == ".xlsx" and not out.is_dir():
        return out.with_suffix(""), out.absolute()
    is_wanted = Path(request.name).suffix.lower() in _WORKBOOK_SUFFIXES
    return out, Path(_WORKBOOK) if out and is_wanted else None


@contextmanager
def _planning(
    request: Request, *more_files: str
) -> Iterator[tuple[Session, Problem, dict[str, Any]]]:
    """Open the problem, and find out before any training whether its policy could be saved."""
    folder, workbook = _places(request)
    writes = ["policy.json", "policy.csv", "result.json", "report.html", *more_files]
    with started(
        replace(request.run, out=folder),
        reads=[request],
        writes=[*writes, workbook] if workbook else writes,
        removes=[_WORKBOOK],
    ) as session:
        opened, arguments = open_request(request)
        if folder:
            from nearsight.io.policies.files import check_savable

            check_savable(opened.problem, arguments["solver"])
        yield session, opened.problem, arguments


def _emit_policy(session: Session, request: Request, report: Report) -> None:
    found: Any = report.result
    if not request.run.json or session.folder:
        report = replace(
            report, changes=changes_of(found, found.policy, found.current_policy, report.problem)
        )
    files = (
        _policy_files(session, request, report)
        if session.folder and found.policy is not None
        else {}
    )
    record = records.tuning_record if isinstance(found, Tuning) else records.solution_record
    session.emit(partial(record, found), report.sections, files)


def _policy_files(session: Session, request: Request, report: Report) -> dict[str, Any]:
    """List the pictures last, so that a fault in drawing cannot lose the policy."""
    found: Any = report.result
    policy, (value_column, values) = found.policy, records.named_values(found)
    table = {"policy": policy, "values": values, "value_column": value_column}
    workbook = _places(request)[1]
    files = {
        "policy.json": partial(nearsight.save_policy, policy),
        "policy.csv": None,
        _WORKBOOK: None,
        "result.json": RECORD,
    }
    if isinstance(policy, FunctionPolicy):
        files["policy.json"] = None
        note("the policy is your own function, so no policy.json was written")
    if isinstance(policy, TabularPolicy):
        files["policy.csv"] = partial(write_policy_csv, **table)
        if workbook:
            files[str(workbook)] = partial(write_policy_workbook, **table)
    elif workbook:
        note(f"the policy is not a table, so {workbook.name} was not written")
    if isinstance(found, Tuning):
        from nearsight.report.plots import searches, style

        files["returns.png"] = lambda path: style.save_figure(searches.returns_figure(found), path)

    def sections() -> list[Section]:
        session.progress("writing the report", 0.0)
        return with_evidence(replace(report, medium=Medium.PAGE)).sections()

    return files | {"report.html": page(request.name, request.report, sections)}


def _check_solved(found: Solution, remark: str = "") -> None:
    if found.policy is None:
        raise SolverError(
            f"the solver diverged at planning discount {found.planning_discount:g}; "
            f"try a lower one, or let nearsight tune find it{remark}"
        )


def explain(
    request: Request, policy: str | None, step: int, planning_discount: float | None
) -> None:
    from nearsight.api.explaining import explainable, given_solution

    writes = "explanation.json", "explanation.csv", "explanation.html"
    with started(request.run, reads=[request, policy], writes=writes) as session:
        opened, arguments = open_request(request)
        model = explainable(opened.problem)
        if policy:
            found = opened.policy(policy)
        else:
            found = session.call(
                nearsight.solve, model, planning_discount=planning_discount, **arguments
            )
            _check_solved(found)
        objective = objective_arguments(request.objective) if policy else {}
        if isinstance(model, Simulator):
            tree = session.call(nearsight.explain, model, found, step=step, **objective)
            _emit_tree_explanation(session, request, tree)
            return
        if policy:
            found = given_solution(model, found, arguments["current"], objective, session.notes)
        session.progress("explaining", 0.0)
        why: Any = nearsight.explain(model, found, step=step, jobs=request.run.jobs)
        changes = changes_of(found, found.policy, found.current_policy, model)
        report = Report(
            found, Medium.TERMINAL, request.report.unit, model, why=why, changes=changes
        )

        def page_sections() -> list[Section]:
            return with_evidence(replace(report, medium=Medium.PAGE)).sections(EXPLAINED)

        files = {
            "explanation.json": RECORD,
            "explanation.csv": lambda path: write_csv(why.to_frame().to_dict(), path),
            "explanation.html": page(request.name, request.report, page_sections),
        }
        session.emit(
            partial(records.explanation_record, why, found),
            partial(report.sections, EXPLAINED),
            files,
        )


def _emit_tree_explanation(session: Session, request: Request, why: TreeExplanation) -> None:
    report = partial(Report, why, unit=request.report.unit)
    files = {
        "explanation.json": RECORD,
        "explanation.csv": lambda path: write_csv(why.to_frame().to_dict(), path),
        "explanation.html": page(request.name, request.report, report(Medium.PAGE).sections),
    }

    def record() -> dict[str, Any]:
        own = {"agreement": why.agreement, "rows": why.to_frame().to_dicts()}
        return (
            records.objective_record(why)
            | own
            | {"simplified": records.tree_record(why.simplified)}
        )

    session.emit(record, report(Medium.TERMINAL).sections, files)


def compare(request: ScoringRequest, new: str, current: str | None) -> None:
    from nearsight.api.settings import given_policy

    with started(request.run, reads=[request, new, current], writes=["comparison.json"]) as session:
        opened, objective, scoring = open_scoring(request)
        problem, policies = opened.problem, [opened.policy(new), opened.policy(current)]
        found = session.call(nearsight.compare, problem, *policies, **objective, **scoring)

        def sections() -> list[Section]:
            ours, theirs = (None if one is None else given_policy(one, problem) for one in policies)
            changes = changes_of(found, ours, theirs, problem)
            return Report(found, Medium.TERMINAL, request.report.unit, changes=changes).sections()

        session.emit(
            lambda: records.comparison_record(found), sections, {"comparison.json": RECORD}
        )


def evaluate(request: ScoringRequest, played: PlayedFlags, replay: Path | None) -> None:
    from nearsight.api.settings import checked_objective

    began, run = time.perf_counter(), request.run
    with started(run, reads=[request, played], writes=["score.json"]) as session:
        opened, objective, scoring = open_scoring(request)
        problem, goal = opened.problem, checked_objective(opened.problem, **objective)
        if played.weights:
            policy = open_weights(problem, played, objective)
        else:
            policy = opened.policy(played.policy)
        if replay:
            from nearsight.cli.outputs import OutputFolder
            from nearsight.io.animations import write_replay

            draw = partial(write_replay, problem, policy, seed=run.seed, progress=session.progress)
            OutputFolder(replay.parent, [replay.name], (), ()).save(replay.name, draw)
        score = session.call(nearsight.evaluate, problem, policy, **objective, **scoring)
        notes = merged_notes(problem.notes, session.notes)
        result = Result(notes=notes, **objective_fields(goal, problem))
        record = {"score": score, "steps": score.steps, "seconds": time.perf_counter() - began}
        sections = partial(score_sections, score, result, request.report.unit)
        session.emit(
            lambda: record | records.objective_record(result), sections, {"score.json": RECORD}
        )


def simplify(
    request: ScoringRequest,
    flags: LimitFlags,
    policy: str | None,
    leaves: int,
    seconds: float | None,
) -> None:
    request, limits = with_limits(request, flags)
    check_no_search(request.run.out)
    writes = "policy.json", "result.json", "report.html"
    with started(
        request.run, reads=[request, policy], writes=writes, removes=["policy.csv"]
    ) as session:
        opened, objective, scoring = open_scoring(request)
        problem, original = opened.problem, opened.policy(policy)
        if original is None:
            seconds = seconds and seconds / 2
            original = session.call(
                nearsight.solve, problem, max_seconds=seconds, **objective, **limits
            )
        settings = objective | scoring | limits | {"max_seconds": seconds}
        found = session.call(nearsight.simplify, problem, original, max_leaves=leaves, **settings)
        report = partial(Report, found, unit=request.report.unit)
        files = {
            "policy.json": partial(nearsight.save_policy, found.policy),
            "policy.csv": None,
            "result.json": RECORD,
            "report.html": page(request.name, ReportFlags(), report(Medium.PAGE).sections),
        }
        session.emit(partial(records.tree_record, found), report(Medium.TERMINAL).sections, files)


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


def paper(numbers: list[int], quick: bool, scheduler: str | None, run: RunFlags) -> None:
    from nearsight.paper.figures import FIGURES

    folder = run.out or Path("figures")
    names = {number: f"figure{number}{'-quick' * (quick and number == 1)}" for number in numbers}
    writes = [f"{name}.{suffix}" for name in names.values() for suffix in ("csv", "png")]
    written, sections = [], []
    files: dict[str, Any] = {}
    with started(replace(run, out=folder), reads=(), writes=writes) as session:
        for number, name in names.items():
            if number in FIGURES:
                drawing = FIGURES[number]()
            else:
                from nearsight.paper.tetris_figure import QUICK, Protocol, figure_1

                with cluster(scheduler) as executor:
                    drawing = figure_1(
                        QUICK if quick else Protocol(),
                        seed=run.seed,
                        jobs=run.jobs,
                        executor=executor,
                        journal=folder / f"{name}.jsonl",
                        progress=session.progress,
                    )
            table, picture = folder / f"{name}.csv", folder / f"{name}.png"
            files |= {table.name: drawing.write_data, picture.name: drawing.write_picture}
            written.append(
                {"figure": number, "png": picture, "csv": table, "caption": drawing.caption}
            )
            blocks = [f"Figure {number}: {picture}, {table}", drawing.caption, drawing.summary]
            sections.append(Section(name, "", blocks))
        session.emit(lambda: {"figures": written}, lambda: sections, files)
