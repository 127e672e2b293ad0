"""What `tune` returns when its short trials and a full training run disagree."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import nearsight as ns
from nearsight.core.iterates import Iterate, Iterations, ModelSolver
from nearsight.core.policy import policy_from_rows
from nearsight.core.solver import Fit


@dataclass(frozen=True)
class LateStarter(ModelSolver):
    """At the true discount it finds the best action, but only in a full run."""

    _name = "late-starter"

    def _on_model(self, model, run):
        action = 1 if run.planning_discount < run.discount else 0 if run.is_trial else 2
        fit = partial(Fit, policy=policy_from_rows(model, np.array([action])))
        return Iterations(iterates=iter([Iterate(fit)]), cap=1, is_open_ended=True)


def test_a_baseline_that_beats_the_winner_in_a_full_run_is_returned_as_the_baseline():
    model = ns.Model.from_arrays(np.ones((3, 1, 1)), [[0.0, 1.0, 2.0]], action_axis=0)
    found = ns.tune(model, discount=0.9, solver=LateStarter(), planning_discounts=[0.5])
    assert (found.policy[0], found.verdict, found.planning_discount) == (2, "unclear", 0.9)
    assert found.baseline == found.score
