"""The report of a result: one HTML file that needs no network and runs no script."""

import os
from functools import partial
from importlib.metadata import version
from typing import Any

from nearsight.analysis.variants import Variants
from nearsight.core.errors import InputError
from nearsight.core.explanation import Explanation
from nearsight.core.files import written_atomically
from nearsight.core.labels import label_array
from nearsight.core.results import Solution
from nearsight.core.search_results import Tuning
from nearsight.environments.reading import checked_problem
from nearsight.report import decisions, facts, sections, sentences, tables, variant_tables
from nearsight.report.candidates import stays_at_baseline, varied_settings
from nearsight.report.evidence import Evidence, gather, of_explanation
from nearsight.report.learning_curves import has_learning_curves, learning_figure
from nearsight.report.panels import side_by_side
from nearsight.report.plots import finite_loss_bounds, loss_bounds_figure, returns_figure
from nearsight.report.rendering import render
from nearsight.report.ridge import ridge_figure
from nearsight.report.state_grids import brief_label

POLICY_STATES, EXPLAINED_STATES, EXPLAINED_ACTIONS = 300, 20, 20


def write_report(
    tuning: Solution | Tuning,
    path: str | os.PathLike[str],
    *,
    title: str = "Search results",
    command: str | None = None,
    problem: Any = None,
) -> None:
    """Write a page that opens with the decision, and goes on to the evidence.

    Parameters
    ----------
    tuning
        The result of `solve`, `tune` or `search_discount`.
    title, command
        The name of the problem, and the command that repeats the job.
    problem
        The one that was solved. With it the page also shows the spread of returns, a simulator's
        policy, and on a model why each action is chosen.
    """
    if not isinstance(result := tuning, Solution | Tuning):
        raise InputError(
            "write_report takes the result of solve, tune or search_discount, "
            f"not a {type(result).__name__}"
        )
    if isinstance(result, Solution) and title == "Search results":
        title = "The policy found"
    evidence = gather(result, None if problem is None else checked_problem(problem))
    write_page(
        path,
        "report.html",
        title=title,
        command=command,
        **_contents(result, evidence, problem is None),
    )


def write_explanation(
    why: Explanation, result: Solution, path: str | os.PathLike[str], **heading: str
) -> None:
    """Write the report of a policy that has been explained already."""
    contents = _contents(result, of_explanation(why), False)
    write_page(path, "report.html", **heading, **contents | {"method": None})


def write_variants(variants: Variants, path: str | os.PathLike[str], **heading: str) -> None:
    drawing = None
    if variants.policies:
        values = label_array([brief_label(value) for value in variants.values])
        layout = side_by_side(variants.policies[0], variants.choices, variants.name, values)
        drawing = sections.drawing_of(layout)
    write_page(
        path,
        "variants.html",
        opening=variant_tables.variant_sentences(variants),
        notes=variants.solutions[-1].notes,
        scores=variant_tables.score_table(variants),
        changes=variant_tables.change_table(variants, most=POLICY_STATES),
        drawing=drawing,
        **heading,
    )


def write_page(path: str | os.PathLike[str], template: str, **values: Any) -> None:
    page = render(template, version=version("nearsight"), **values)
    with written_atomically(path) as draft:
        # A file name in the title or the command need not be valid Unicode.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _contents(result: Solution | Tuning, evidence: Evidence, is_bare: bool) -> dict[str, Any]:
    mean = result.score.mean if result.score else 0.0
    step, model = (evidence.why.step, evidence.why.model) if evidence.why else (0, None)
    return {
        "result": result,
        "opening": decisions.opening(result, evidence.grid, step),
        "polishing": decisions.polishing_sentences(result),
        "objective": sentences.objective_name(result),
        "gain_name": sentences.gain_name(result),
        "drawing": sections.policy_drawing(result.policy, evidence.grid),
        "policy": tables.policy_table(result, most=POLICY_STATES, problem=model),
        "reasons": sections.reasons(
            evidence.why, states=EXPLAINED_STATES, actions=EXPLAINED_ACTIONS
        ),
        "spread": sections.spread_section(evidence.spread, mean, result),
        "is_bare": is_bare,
        "coverage": facts.coverage_facts(result.coverage),
        "method": facts.solution_facts(result) if isinstance(result, Solution) else None,
        "search": _search(result) if isinstance(result, Tuning) else None,
    }


def _search(tuning: Tuning) -> dict[str, Any]:
    picture = sections.picture
    return {
        "sentence": sentences.verdict_sentence(tuning),
        "measure": sentences.score_name(tuning),
        "stays": stays_at_baseline(tuning),
        "baseline_fate": sentences.baseline_fate(tuning),
        "returns": picture(returns_figure, tuning),
        "ridges": {
            setting: picture(partial(ridge_figure, setting=setting), tuning)
            for setting in varied_settings(tuning)
        },
        "learning": has_learning_curves(tuning) and picture(learning_figure, tuning),
        "bounds": finite_loss_bounds(tuning) and picture(loss_bounds_figure, tuning),
        "bound_table": tables.loss_bound_table(tuning),
        "candidates": tables.candidate_table(tuning),
        "trials": tables.trial_table(tuning),
        "failures": sum(trial.score is None for trial in tuning.trials),
    }
