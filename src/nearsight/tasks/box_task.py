"""A simulator whose actions are the numbers or vectors of a `Box`."""

from nearsight.core.iterates import Iterations, SimulatorSolver
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.solver import Run, Solver
from nearsight.core.streams import Budget
from nearsight.learners.boxes.grid import OnGrid
from nearsight.simulation import scoring
from nearsight.tasks.registry import new_solver
from nearsight.tasks.simulator_task import CHOOSING, SimulatorTask


class BoxTask(SimulatorTask):
    def default_solver(self, *, has_features: bool = False) -> Solver:
        if self.problem.solver is None and self.problem.explicit_states and not has_features:
            return new_solver("best-of-methods")
        return super().default_solver(has_features=has_features)

    def iterations(self, solver: Solver, run: Run) -> Iterations:
        """Give a solver that tries every action a list of the box's points."""
        needs_list = isinstance(solver, SimulatorSolver) and not solver._takes_box
        return super().iterations(OnGrid(solver) if needs_list else solver, run)  # type: ignore[arg-type]

    def returned_policy(self, policy: Policy, run: Run) -> Policy:
        """Return the user's own rule if it is clearly better than what was learned."""
        policy = super().returned_policy(policy, run)
        if run.is_trial or run.current is None:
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
