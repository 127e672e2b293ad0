"""`nearsight solve --vary`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import nearsight
from nearsight.analysis.variants import Variants, carried_over
from nearsight.cli import records
from nearsight.cli.opening import open_request, parsed
from nearsight.cli.options import Request
from nearsight.cli.session import RECORD, page, started
from nearsight.core.errors import InputError, SolverError
from nearsight.core.results import Solution
from nearsight.core.solver import part_of
from nearsight.io.spreadsheet import write_csv
from nearsight.report.sections import Medium
from nearsight.report.variants import variant_sections

MOST_VALUES = 200


def solve_variants(request: Request, given: list[str], **settings: Any) -> None:
    """Solve for each value in turn. A model starts from the policy of the value before."""
    (key, texts), unit = _parsed(given, request), request.report.unit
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
            lambda: _record(variants),
            lambda: variant_sections(variants, Medium.TERMINAL, unit),
            files,
        )
    if all(one.policy is None for one in found):
        raise SolverError("the solver diverged for every value; try a lower planning discount")


def _parsed(given: list[str], request: Request) -> tuple[str, list[str]]:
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


def _record(variants: Variants) -> dict[str, Any]:
    each = zip(variants.values, variants.changes, variants.solutions, strict=True)
    record: dict[str, Any] = {
        "vary": variants.name,
        "variants": [
            {"value": value, "changed_states": changed} | records.solution_record(found)
            for value, changed, found in each
        ],
    }
    if policies := variants.policies:
        actions = records.action_labels(policies[0].action_labels, variants.choices).T
        columns = {"state": policies[0].states, "actions": actions}
        record["changes"] = records.rows_of(columns, variants.changing_states)
    return record
