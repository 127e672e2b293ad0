"""A simulator, on which a policy is scored by playing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.iterates import Chooser, Iterations, SimulatorSolver
from nearsight.core.notes import note
from nearsight.core.objectives import check_timed
from nearsight.core.policy import Policy
from nearsight.core.results import Comparison, Score, Solution
from nearsight.core.simulator import Simulator, action_labels, feature_sets, has_listed_actions
from nearsight.core.solver import Fit, Run, Solver, child_seed, no_progress
from nearsight.core.statistics import compared, unpaired_difference
from nearsight.core.streams import Budget
from nearsight.learners.driver import Training
from nearsight.learners.features.binding import bind_features, check_lookahead, count_features
from nearsight.learners.prices import Pricing, learned_in_time, time_pricing
from nearsight.simulation import scoring
from nearsight.simulation.checker import check_briefly, with_measures_found
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.hidden_state import note_replayed_data
from nearsight.simulation.horizon import cut_at_horizon
from nearsight.tasks.final_rewards import bound_to_function
from nearsight.tasks.registry import new_solver
from nearsight.tasks.task import Task, check_weights

# Seeds for these lie on paths that no iteration of a learner reaches.
SCORING, FRESH_SCORING, CHOOSING, COMPARING, AT_RANDOM, PROBING = ((0, use) for use in range(1, 7))
# The share of the discounted future that `max_steps` may cut off without a note.
_NOTABLE_TAIL = 0.05
# Random play that loses this many times the size of a score has blown up.
_BLOWN_UP = 1e6
# If random play never ends, the learner has this many iterations to end an episode this short.
_PROBING_ITERATIONS, _PROBING_STEPS = 10, 5000
# A policy keeps the step if that gains this share, or if there is no time for so many episodes.
_NOTABLE_GAIN, _EPISODES_TO_DROP_STEP = 0.005, 20
_GIVE_AN_END = (
    "give a horizon, ask for the average or use a discount below 1; "
    "if episodes do end, but later, set the simulator's max_steps above their length"
)
_HOW_TO_LEARN_MORE = (
    "check that the actions affect the rewards, give the learner more time, start it from a rule "
    "of your own with current, or let tune try other planning discounts"
)
_NOT_LEARNED = "check that it was made for this problem"


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulatorTask(Task):
    """Runs that are given one `time_price` share it, and so share one compilation."""

    problem: Simulator
    time_price: Pricing | None = None
    is_noisy = True

    def opened(self) -> Self:
        if self.objective.minimize:
            raise InputError("minimize is for models and logs; let a simulator's step return -cost")
        if self.problem.duration is not None:
            check_timed(self.objective)
        # A step may be written for the horizon's periods alone, so nothing may play past them.
        problem = replace(self.problem, max_steps=self.objective.steps or self.problem.max_steps)
        check_briefly(problem)
        problem = with_measures_found(problem, self.objective.measures)
        return replace(self, problem=problem, objective=bound_to_function(self.objective))

    def default_solver(self, *, has_features: bool = False) -> Solver:
        simulator = self.problem
        if simulator.solver is not None:
            return simulator.solver
        if simulator.observe is not None or not has_listed_actions(simulator):
            return new_solver("actor-critic")
        if has_features or feature_sets(simulator):
            return new_solver("fitted-value-iteration" if simulator.explicit_states else "lspi")
        if simulator.discrete_states:
            return new_solver("counted-model")
        if simulator.explicit_states:
            return new_solver("neural-policy-iteration")
        return new_solver("actor-critic")

    def lookahead_weight(self) -> float | None:
        return self.problem.lookahead_weight

    def iterations(self, solver: Solver, run: Run) -> Iterations:
        if not isinstance(solver, SimulatorSolver):
            raise InputError(
                "an exact method needs a model with known probabilities; add --exact to list the "
                "simulator's states, or leave the method out"
            )
        simulator = cut_at_horizon(self.problem, self.objective)
        if not solver._ranks_by_play and (
            pricing := self.time_price or time_pricing(simulator, run)
        ):
            return learned_in_time(solver, simulator, pricing, run)
        return solver._on_simulator(simulator, run)

    def within_limits(self, solver: Solver | None, run: Run) -> Solution:
        from nearsight.tasks.limited_learning import limited_solution

        return limited_solution(self, solver, run)

    def solve(self, solver: Solver, run: Run) -> Solution:
        if not run.is_trial:
            self.before_search(solver, run)
        return super().solve(solver, run)

    def before_search(self, solver: Solver, run: Run) -> Run:
        note_replayed_data(self.problem)
        self._check_that_episodes_end(solver, run)
        return run

    def score(self, policy: Policy, run: Run) -> Score:
        """Score a policy that the user gave. It is refused if its total is not defined."""
        score = scoring.simulated_score(self.problem, policy, self.budget, run.staged("scoring"))
        _refuse_if_endless(score, "the policy")
        return score

    def compare(self, new: Policy, current: Policy | None, run: Run) -> Comparison:
        if current is None:
            raise InputError("a simulator records no current practice; give a policy as current")
        found = self._compared(new, current, run)
        _refuse_if_endless(found.new, "the new policy")
        _refuse_if_endless(found.current, "the current policy")
        return replace(found, **self._beside_random_play(new, found.new, run, _NOT_LEARNED))

    def returned_policy(self, policy: Policy, run: Run) -> Policy:
        """Let a learned policy depend on the step only where that measurably pays."""
        if run.is_trial or (simpler := policy._without_step()) is None:
            return policy
        run = run.staged("choosing an iterate", *CHOOSING, 1)
        affordable = scoring.affordable_steps(self.problem, [policy, simpler], run)
        longest = affordable / _EPISODES_TO_DROP_STEP + 1
        if longest < math.inf and not scoring.episode_length(
            self.problem, policy, int(longest), run
        ):
            return policy  # There is no time to play enough episodes.
        budget = Budget(
            steps=int(min(scoring.usual_steps(self.problem, policy), affordable / 3 + 1))
        )
        try:
            score, _, gain = scoring.paired_scores(self.problem, (policy, simpler), budget, run)
        except LookupError:  # Not knowing the step, it looked ahead past the user's last period.
            return policy
        pays = gain.mean > 0 if gain.stderr is None else gain.interval[0] > 0
        # A gain that comes from a few episodes is never certain, however large it is.
        return policy if pays or gain.mean > _NOTABLE_GAIN * abs(score.mean) else simpler

    def against_current(self, solver: Solver, policy: Policy, run: Run) -> Comparison | None:
        return None if run.current is None else self._compared(policy, run.current, run)

    def assess(self, solver: Solver, fit: Fit, policy: Policy, run: Run) -> dict[str, Any]:
        run = run.staged("scoring", *(FRESH_SCORING if run.role == "winner" else SCORING))
        if run.is_trial:
            return {"score": scoring.simulated_score(self.problem, policy, self.budget, run)}
        fields: dict[str, Any]
        if (beside := self.against_current(solver, policy, run)) is None:
            fields = {"score": scoring.simulated_score(self.problem, policy, self.budget, run)}
        else:
            fields = beside._as_fields() | {"current": self.reported(beside.current)}
        score = fields["score"]
        fields |= self._beside_random_play(policy, score, run, _HOW_TO_LEARN_MORE)
        if score.abandoned_after:
            fields["warning"] = (
                f"the learned policy {_endless(score.abandoned_after)}; {_GIVE_AN_END}"
            )
        elif fit.iterations == 1 and fit.status == "budget" and not fields["warning"]:
            fields["warning"] = (
                "the learner was stopped after one iteration, so the policy is probably far from "
                "the best; allow it more iterations, or a larger max_seconds"
            )
        return fields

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
        objective, limit = self.objective, self.problem.max_steps
        if score.kind == "exact":  # The simulator was listed, and solved as a model.
            return score
        if score.abandoned_after:
            note(f"a policy {_endless(score.abandoned_after)}")
            return replace(score, mean=math.nan)
        if objective.is_average:
            if score.stderr is None:
                note(
                    "the runs had not settled, so the average has no interval; score on more steps"
                )
            if score.truncated:
                note("the simulator's own time limit restarted the runs; the average includes that")
        elif score.samples == 0:
            note("no episode ended, so the score is only what was earned so far; play longer")
        elif score.truncated and objective.steps is not None:
            note("the simulator's own time limit ended some episodes, which earn nothing after it")
        elif score.truncated and limit and _NOTABLE_TAIL < (tail := objective.discount**limit) < 1:
            note(
                f"episodes are cut off at max_steps = {limit:,}, where rewards still count "
                f"at {tail:.0%}; unless they are meant to stop there, raise it"
            )
        return score

    def _compared(self, new: Policy, current: Policy, run: Run) -> Comparison:
        run = run.staged("comparing", *COMPARING)
        ours, theirs, gain = scoring.paired_scores(self.problem, (new, current), self.budget, run)
        if ours.abandoned_after or theirs.abandoned_after:
            gain = replace(gain, mean=math.nan)
        return compared(ours, theirs, gain, run.discount)

    def _beside_random_play(
        self, policy: Policy, score: Score, run: Run, remedy: str
    ) -> dict[str, Any]:
        """Return the fields `random_play` and `warning` of a result."""
        if run.objective.limits:  # Random play may well earn more, by breaking them.
            return {"warning": None}
        run = run.staged("playing at random", *AT_RANDOM)
        try:
            chance = scoring.random_score(self.problem, score, replace(run, progress=no_progress))
            gain = unpaired_difference(score, chance)
            # Where random play blows up, its interval is as wide as its loss is large.
            if gain.mean > _BLOWN_UP * max(map(abs, score.interval)):
                return {"random_play": chance, "warning": None}
            if gain.stderr is not None and gain.interval[0] <= 0:
                # The rough score may have missed a rare loss, or be too rough to tell.
                affordable = scoring.affordable_steps(self.problem, [policy, None], run)
                budget = Budget(steps=int(min(score.steps, affordable)))
                _, chance, gain = scoring.paired_scores(self.problem, (policy, None), budget, run)
        except Exception as error:  # It may stray where no sensible policy goes.
            note(f"random play has no score, because the simulator raised {error!r}")
            return {"warning": None}
        least_gain = gain.mean if gain.stderr is None else gain.interval[0]
        has_no_choice = has_listed_actions(self.problem) and len(action_labels(self.problem)) == 1
        is_unfinished = score.kind == "simulated" and not score.samples
        if least_gain > 0 or chance.abandoned_after or is_unfinished or has_no_choice:
            return {"random_play": chance, "warning": None}
        return {
            "random_play": chance,
            "warning": f"the policy does no better than random play: it scores {score.mean:.4g}, "
            f"and random play {chance.mean:.4g}; {remedy}",
        }

    def _check_that_episodes_end(self, solver: Solver, run: Run) -> None:
        """Refuse, before the real training, to total the rewards of episodes that never end."""
        simulator, run = self.problem, run.staged("looking for an ending", *PROBING)
        if simulator.steady_endings or not scoring.needs_endings(simulator, self.objective):
            return
        patience = max(scoring.PATIENCE, 2 * (simulator.eval_steps or 0))
        if scoring.episode_length(simulator, None, patience, run):
            return
        # An ending may be a goal that only a purposeful policy reaches.
        iterates = islice(self.iterations(solver, run).iterates, _PROBING_ITERATIONS)
        for policy in chain([run.current], (one.fit().policy for one in iterates)):
            if policy is not None and scoring.episode_length(
                simulator, policy, _PROBING_STEPS, run
            ):
                return
        raise InputError(
            f"no episode ended in {patience:,} steps of random play, or after a little training, "
            f"so the total at discount 1 is not defined; {_GIVE_AN_END}"
        )

    def _best_fit(self, training: Training, fits: Sequence[Fit]) -> tuple[Fit, int]:
        """Spend half as many steps as training did, or as scoring will."""
        sound = [fit for fit in fits if fit.policy is not None]
        policies = [fit.policy for fit in fits if fit.policy is not None]
        if len(sound) < 2:
            return (sound or fits)[-1], 0
        run = replace(training.run, seed=child_seed(training.run.seed, *CHOOSING))
        if self.budget is None:
            score_steps = scoring.usual_steps(self.problem, policies[-1], is_trial=run.is_trial)
        else:  # How long some episodes will take is not known, so then it spends as training did.
            score_steps = self.budget.steps or 2 * training.steps
        affordable = scoring.affordable_steps(self.problem, policies[-1:], run)
        steps = min(max(training.steps, score_steps), affordable) // 2
        best, played = scoring.best_policy(self.problem, policies, int(steps), run)
        return sound[best], played


def _endless(steps: int) -> str:
    return f"played {steps:,} steps without ending its episode, so its total is unknown"


def _refuse_if_endless(score: Score, name: str) -> None:
    if score.abandoned_after:
        raise InputError(f"{name} {_endless(score.abandoned_after)}; {_GIVE_AN_END}")


class BoxTask(SimulatorTask):
    """A simulator whose actions are the numbers or vectors of a `Box`."""

    def default_solver(self, *, has_features: bool = False) -> Solver:
        if self.problem.solver is None and self.problem.explicit_states and not has_features:
            return new_solver("best-of-methods")
        return super().default_solver(has_features=has_features)

    def iterations(self, solver: Solver, run: Run) -> Iterations:
        """Give a solver that tries every action a list of the box's points."""
        from nearsight.learners.boxes.grid import OnGrid

        needs_list = isinstance(solver, SimulatorSolver) and not solver._takes_box
        return super().iterations(OnGrid(solver) if needs_list else solver, run)  # type: ignore[arg-type]

    def returned_policy(self, policy: Policy, run: Run) -> Policy:
        """Return the user's own rule if it is clearly better than what was learned."""
        policy = super().returned_policy(policy, run)
        if run.is_trial or run.current is None or self.objective.limits:
            return policy
        pair, run = (policy, run.current), run.staged("comparing", *CHOOSING, 2)
        steps = min(
            scoring.usual_steps(self.problem, policy),
            scoring.affordable_steps(self.problem, pair, run) / 3 + 1,
        )
        gain = scoring.paired_scores(self.problem, pair, Budget(steps=int(steps)), run)[2]
        if (gain.mean if gain.stderr is None else gain.interval[1]) >= 0:
            return policy
        note("no learned policy did as well as the current one, so that is the one returned")
        return pair[1]
