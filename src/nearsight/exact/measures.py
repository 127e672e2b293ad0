"""The exact scores of a policy's measures."""

import math
from dataclasses import replace
from functools import partial

from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.results import Measures, Score
from nearsight.core.schedule import over_steps
from nearsight.core.statistics import exact_score
from nearsight.exact.evaluation import objective_values, score_of_values


def exact_measures(model: Model, policy: Policy, objective: Objective, jobs: int) -> Measures:
    """Score each measure as if it were the reward, but for final rewards."""
    policy, objective = (
        over_steps(model, policy, objective.steps),
        objective.with_final_rewards(None),
    )
    totals = {
        name: _total(replace(model, rewards=amounts), policy, objective, jobs)
        for name, amounts in model.measures.items()
    }
    scores = {name: exact_score(total) for name, total in totals.items()}
    return Measures(scores, partial(_ratio, totals))


def _total(model: Model, policy: Policy, objective: Objective, jobs: int) -> float:
    try:
        return score_of_values(model, objective_values(model, policy, objective, jobs)[0]).mean
    except InputError:  # At discount 1, it grows for ever in a loop.
        if model.rewards.min() < 0:
            return math.nan
        return -_total(replace(model, rewards=-model.rewards), policy, objective, jobs)


def _ratio(totals: dict[str, float], above: str, below: str) -> Score:
    return exact_score(totals[above] / totals[below] if totals[below] else math.nan)
