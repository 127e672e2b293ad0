import numpy as np
import pytest

from nearsight.core.errors import InputError
from nearsight.core.solver import no_progress
from nearsight.paper.tetris_figure import PLANNING_DISCOUNTS, Protocol, figure_1


def test_figure_1_keeps_every_run_and_resumes_from_its_journal(tmp_path):
    journal, tiny = tmp_path / "journal.jsonl", Protocol(height=6, runs=2, iterations=4, games=10)
    options = {"jobs": 2, "executor": None, "progress": no_progress, "journal": journal}
    whole = figure_1(tiny, seed=0, **options).columns
    for one in PLANNING_DISCOUNTS:
        runs = [whole[f"run{run}_{one:g}"] for run in (1, 2)]
        assert whole[f"mean_{one:g}"] == pytest.approx(np.mean(runs, axis=0))
    journal.write_bytes(journal.read_bytes()[:-900])
    assert figure_1(tiny, seed=0, **options).columns == whole
    with pytest.raises(InputError, match="seed"):
        figure_1(tiny, seed=1, **options)
