"""A simulator whose actions are the numbers or vectors of a `Box`."""

from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterations, SimulatorSolver
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.solver import Run, Solver
from nearsight.core.streams import Budget
from nearsight.learners.boxes.grid import Grid, learned_on_grid
from nearsight.simulation import scoring
from nearsight.simulation.horizon import cut_at_horizon
from nearsight.tasks.registry import new_solver
from nearsight.tasks.simulator_task import CHOOSING, SimulatorTask, _staged


class BoxTask(SimulatorTask):
    def default_solver(self, *, has_features: bool = False) -> Solver:
        if self.problem.solver is None and self.problem.explicit_states and not has_features:
            return new_solver("best-of-methods")
        return super().default_solver(has_features=has_features)

    def iterations(self, solver: Solver, run: Run) -> Iterations:
        """Give a solver that tries every action a list of the box's points."""
        if not isinstance(solver, SimulatorSolver) or solver._takes_box:
            return super().iterations(solver, run)
        simulator = cut_at_horizon(self.problem, self.objective)
        if (grid := Grid.of(simulator, run)) is None:
            raise InputError(
                f"{solver._name} tries every action, and this Box holds too many; leave out the "
                "solver"
            )
        return learned_on_grid(solver, simulator, run, grid)

    def returned_policy(self, policy: Policy, run: Run) -> Policy:
        """Return the user's own rule if it is clearly better than what was learned."""
        policy = super().returned_policy(policy, run)
        if run.is_trial or run.current is None:
            return policy
        pair, run = (policy, run.current), _staged(run, "comparing", *CHOOSING, 2)
        steps = min(
            scoring.usual_steps(self.problem, policy),
            scoring.affordable_steps(self.problem, pair, run) / 3 + 1,
        )
        gain = scoring.paired_scores(self.problem, pair, Budget(steps=int(steps)), run)[2]
        if (gain.mean if gain.stderr is None else gain.interval[1]) >= 0:
            return policy
        note("no learned policy did as well as the current one, so that is the one returned")
        return pair[1]
