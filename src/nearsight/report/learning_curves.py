"""How the score grew from one iteration of learning to the next."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nearsight.core.aliases import Floats
from nearsight.core.search_results import Candidate, Trial, Tuning
from nearsight.report.candidates import is_baseline, same_choice
from nearsight.report.plots import score_label, winner_label
from nearsight.report.scales import readable_range, set_score_axis
from nearsight.report.sentences import format_discount
from nearsight.report.style import INK, ORANGE, WIDTH, add_legend, new_figure


def has_learning_curves(tuning: Tuning) -> bool:
    """Tell whether the winner or the baseline recorded anything to draw."""
    return bool(_compared_runs(tuning))


def learning_figure(tuning: Tuning, *, width: float = WIDTH) -> Figure:
    """Plot every run of the winner and of the baseline, with the mean of each in bold."""
    figure, axes = new_figure(
        xlabel="Iteration", ylabel=score_label(tuning), width=width, height=3.6
    )
    ends: list[float] = []
    for label, color, runs in _compared_runs(tuning):
        iterations = np.arange(1, runs.shape[1] + 1)
        scored = np.ma.masked_invalid(runs)
        axes.plot(iterations, scored.T, color=color, linewidth=0.7, alpha=0.25)
        axes.plot(iterations, scored.mean(axis=0), ".-", color=color, lw=2, label=label, zorder=3)
        ends += readable_range(scored.compressed(), minimize=tuning.minimize)
    set_score_axis(axes, min(ends), max(ends))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    add_legend(figure)
    return figure


def _compared_runs(tuning: Tuning) -> list[tuple[str, str, Floats]]:
    compared = []
    for candidate in tuning.candidates:
        if same_choice(candidate, tuning):
            label, color = winner_label(tuning), ORANGE
        elif is_baseline(candidate, tuning):
            label, color = f"Baseline: {format_discount(tuning.discount)}", INK
        else:
            continue
        runs = _curves(candidate, tuning.trials)
        if np.isfinite(runs).any():
            compared.append((label, color, runs))
    return compared


def _curves(candidate: Candidate, trials: tuple[Trial, ...]) -> Floats:
    """Return shape (n_runs, n_iterations), with NaN where a run has no score."""
    curves = [trial.learning_curve for trial in trials if same_choice(trial, candidate)]
    runs = np.full((len(curves), max(map(len, curves), default=0)), np.nan)
    for run, curve in zip(runs, curves, strict=True):
        run[: len(curve)] = np.array(curve, float)
    return runs
