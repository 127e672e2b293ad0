"""A simulator, on which a policy is scored by playing it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.iterates import Chooser, Course, SimulatorSolver
from nearsight.core.notes import note
from nearsight.core.objectives import Average, Horizon
from nearsight.core.policy import Policy
from nearsight.core.results import Comparison, Score
from nearsight.core.seeds import child_seed
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.core.solver import Fit, Run, Solver
from nearsight.core.statistics import compared
from nearsight.core.streams import Budget
from nearsight.learners.driver import Training
from nearsight.learners.simulator_features import bind_features, count_features
from nearsight.learners.state_values import check_lookahead
from nearsight.simulation.checker import check_briefly
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.pairing import paired_scores
from nearsight.simulation.returns import episode_limit
from nearsight.simulation.scoring import simulated_score
from nearsight.simulation.selection import FADED, best_policy, steps_per_second
from nearsight.tasks.final_rewards import bound_to_function
from nearsight.tasks.registry import new_solver
from nearsight.tasks.task import Task, check_weights

# Seeds for these lie on paths that no iteration of a learner reaches.
SCORING, FRESH_SCORING, CHOOSING, COMPARING = ((0, use) for use in range(1, 5))
# Training varies too, so a trial is not worth scoring as closely as the policy that is returned.
TRIAL_SCORING_DIVISOR = 5
_CLOSE_SCORE = 2_000_000
# If compiling has taken all the time, this much more still buys a score worth having.
_LEAST_SECONDS = 0.3
# The share of the discounted future that `max_steps` may cut off without a note.
_NOTABLE_TAIL = 0.05


class SimulatorTask(Task):
    problem: Simulator
    is_noisy = True

    def opened(self) -> Self:
        if self.objective.minimize:
            raise InputError("minimize is for models and logs; let a simulator's step return -cost")
        check_briefly(self.problem)
        return replace(self, objective=bound_to_function(self.objective))

    def default_solver(self, *, has_features: bool = False) -> Solver:
        simulator = self.problem
        if simulator.solver is not None:
            return simulator.solver
        if has_features or feature_sets(simulator):
            return new_solver("fitted-value-iteration" if simulator.explicit_states else "lspi")
        if simulator.discrete_states:
            return new_solver("counted-model")
        if simulator.explicit_states:
            return new_solver("neural-policy-iteration")
        return new_solver("lspi")

    def lookahead_weight(self) -> float | None:
        return self.problem.lookahead_weight

    def course(self, solver: Solver, run: Run) -> Course:
        if not isinstance(solver, SimulatorSolver):
            raise InputError(
                "an exact method needs a model with known probabilities; add --exact to list the "
                "simulator's states, or leave the method out"
            )
        simulator = self.problem
        if isinstance(self.objective, Horizon):
            simulator = replace(simulator, max_steps=self.objective.steps)
        return solver._on_simulator(simulator, run)

    def score(self, policy: Policy, run: Run) -> Score:
        simulator, budget = self._within_time([policy], run, 0.7 if run.current is None else 0.3)
        return simulated_score(simulator, policy, budget, _staged(run, "scoring"))

    def compare(self, new: Policy, current: Policy | None, run: Run) -> Comparison:
        if current is None:
            raise InputError("a simulator records no current practice; give a policy as current")
        simulator, budget = self._within_time([new, current], run, 0.7)
        ours, theirs, gain = paired_scores(
            simulator, (new, current), budget, _staged(run, "comparing", *COMPARING)
        )
        return compared(ours, theirs, gain, run.discount)

    def assess(self, solver: Solver, fit: Fit, policy: Policy, run: Run) -> dict[str, Any]:
        path = FRESH_SCORING if run.role == "winner" else SCORING
        return {"score": self.score(policy, replace(run, seed=child_seed(run.seed, *path)))}

    def chooser(self, training: Training) -> Chooser:
        return partial(self._best_fit, training)

    def greedy_policy(self, features: Any, weights: Floats, lookahead_weight: float) -> Policy:
        check_lookahead("a policy of weights", self.problem, features)
        chosen, feature_set = bind_features(self.problem, features)
        check_weights(weights, count_features(self.problem, feature_set))
        return GreedyPolicy(
            simulator=self.problem,
            feature_set=feature_set,
            features=chosen,
            weights=weights,
            lookahead_weight=lookahead_weight,
        )

    def reported(self, score: Score) -> Score:
        limit, discount = self.problem.max_steps, self.objective.discount
        if isinstance(self.objective, Average):
            if score.stderr is None:
                note(
                    "the runs had not settled, so the average has no interval; score on more steps"
                )
            if score.truncated:
                note("the simulator's own time limit restarted the runs; the average includes that")
        elif not score.truncated:
            if discount == 1 and score.samples == 0:
                note("no episode ended, so the score is only what was earned so far; play longer")
        elif isinstance(self.objective, Horizon):
            note("the simulator's own time limit ended some episodes, which earn nothing after it")
        elif limit is None and discount == 1 and score.stderr is None:
            note(
                "the budget was too small to play a whole episode, so the score is unknown; "
                "score on more steps, set max_steps or, if it never ends, ask for the average"
            )
            return replace(score, mean=math.nan)
        elif limit and discount < 1 and (tail := discount**limit) > _NOTABLE_TAIL:
            note(
                f"episodes are cut off at max_steps = {limit:,}, where rewards still count "
                f"at {tail:.0%}; unless they are meant to stop there, raise it"
            )
        return score

    def _budget(self, run: Run) -> Budget | None:
        if self.budget is None and run.is_trial:
            return Budget(steps=max(self.problem.eval_steps // TRIAL_SCORING_DIVISOR, 1))
        return self.budget

    def _affordable_steps(self, policies: Sequence[Policy], run: Run, share: float) -> float:
        """Return how many steps each of the policies can play in a share of the time left."""
        if run.deadline == math.inf:
            return math.inf
        seconds_a_step = sum(1 / steps_per_second(self.problem, one, run) for one in policies)
        return max(share * max(run.seconds_left, _LEAST_SECONDS) / seconds_a_step, 1)

    def _within_time(
        self, policies: Sequence[Policy], run: Run, share: float
    ) -> tuple[Simulator, Budget | None]:
        """Cut the scoring to a share of the time left, unless the user gave a budget."""
        simulator, steps = self.problem, self._affordable_steps(policies, run, share)
        if self.budget is not None or steps == math.inf:
            return simulator, self._budget(run)
        if run.discount < 1:  # Two whole episodes may be too many, and their ends count for little.
            shortest = episode_limit(simulator, self.objective, FADED) or 1
            limit = min(
                max(int(steps) // 2, shortest), simulator.max_steps or int(steps) + shortest
            )
            simulator = replace(simulator, max_steps=limit)
        # A long run has earned a closer score than the default.
        return simulator, Budget(steps=int(min(steps, max(simulator.eval_steps, _CLOSE_SCORE))))

    def _best_fit(self, training: Training, fits: Sequence[Fit]) -> tuple[Fit, int]:
        """Spend half as many steps as training did, or as scoring will."""
        sound = [fit for fit in fits if fit.policy is not None]
        policies = [fit.policy for fit in fits if fit.policy is not None]
        if len(sound) < 2:
            return (sound or fits)[-1], 0
        run, budget = training.run, self._budget(training.run)
        # How long some episodes will take is not known, so then it spends as much as training.
        scoring = (budget.steps or 2 * training.steps) if budget else self.problem.eval_steps
        steps = min(
            max(training.steps, scoring) // 2, self._affordable_steps(policies[-1:], run, 0.5)
        )
        choosing = replace(run, seed=child_seed(run.seed, *CHOOSING))
        best, played = best_policy(self.problem, policies, int(steps), choosing)
        return sound[best], played


def _staged(run: Run, stage: str, *path: int) -> Run:
    seed = child_seed(run.seed, *path) if path else run.seed
    return replace(run, seed=seed, progress=lambda _, done: run.progress(stage, done))
