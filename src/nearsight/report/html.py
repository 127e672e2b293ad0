"""The report of a search: one HTML file that needs no network and runs no script."""

import os
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from matplotlib.figure import Figure

from nearsight.core.errors import InputError
from nearsight.core.files import written_atomically
from nearsight.core.search_results import Tuning
from nearsight.report import tables
from nearsight.report.candidates import varied_settings
from nearsight.report.learning_curves import has_learning_curves, learning_figure
from nearsight.report.plots import finite_loss_bounds, loss_bounds_figure, returns_figure
from nearsight.report.rendering import render
from nearsight.report.ridge import ridge_figure
from nearsight.report.sentences import baseline_fate, gain_name, score_name, verdict_sentence
from nearsight.report.style import WIDTH, data_uri

POLICY_STATES = 300
_PHONE_WIDTH = 4.3  # inches


def write_report(
    tuning: Tuning,
    path: str | os.PathLike[str],
    *,
    title: str = "Search results",
    command: str | None = None,
) -> None:
    """Write the report. `title` names the problem, and `command` repeats the search."""
    if not isinstance(tuning, Tuning):
        raise InputError(
            "write_report takes the result of tune or search_discount, "
            f"not a {type(tuning).__name__}"
        )
    page = render(
        "report.html",
        tuning=tuning,
        title=title,
        command=command,
        version=version("nearsight"),
        sentence=verdict_sentence(tuning),
        measure=score_name(tuning),
        gain_name=gain_name(tuning),
        baseline_fate=baseline_fate(tuning),
        returns=_picture(returns_figure, tuning),
        ridges={
            setting: _picture(partial(ridge_figure, setting=setting), tuning)
            for setting in varied_settings(tuning)
        },
        learning=has_learning_curves(tuning) and _picture(learning_figure, tuning),
        bounds=finite_loss_bounds(tuning) and _picture(loss_bounds_figure, tuning),
        bound_table=tables.loss_bound_table(tuning),
        coverage=tables.coverage_facts(tuning.coverage),
        candidates=tables.candidate_table(tuning),
        trials=tables.trial_table(tuning),
        failures=sum(trial.score is None for trial in tuning.trials),
        policy=tables.policy_table(tuning.policy, most=POLICY_STATES),
    )
    with written_atomically(path) as draft:
        # A file name in the title or the command need not be valid Unicode.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _picture(draw: Callable[..., Figure], tuning: Tuning) -> dict[str, str]:
    """Draw a figure twice, because a wide one shrunk to fit a phone cannot be read."""
    widths = {"wide": WIDTH, "narrow": _PHONE_WIDTH}
    return {name: data_uri(draw(tuning, width=width)) for name, width in widths.items()}
