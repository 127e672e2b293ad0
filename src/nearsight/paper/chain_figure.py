"""Figure 6: sparse and dense rewards on a chain. The paper gives no details, so these are ours."""

from functools import partial

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.model import Model
from nearsight.core.solver import Run
from nearsight.learners.driver import trained
from nearsight.learners.features import Polynomial
from nearsight.learners.linear.solver import FittedValueIteration
from nearsight.paper.bound_figures import even_grid
from nearsight.paper.drawing import Drawing
from nearsight.report.style import BLUE, GREY, ORANGE, add_legend, new_figure
from nearsight.theory.losses import optimal_values

DISCOUNT, RIGHTWARDS = 0.95, 0.8
SPARSE = np.array([0, 0, 0, 1.0, 0, 0, 0])
DENSE = np.array([0.4, 0.8, 0.5, 0.1, 0.9, 0.3, 0.6])


def figure_6() -> Drawing:
    """The distance from fitted values to the true ones, against the planning discount."""
    grid = even_grid(0, DISCOUNT, step=0.01)
    columns = {
        "planning_discount": grid,
        "sparse": value_errors(SPARSE, grid),
        "dense": value_errors(DENSE, grid),
        "dense_centred": value_errors(DENSE - DENSE.mean(), grid),
    }
    figure, axes = new_figure(
        xlabel="planning discount β",
        ylabel="largest error of the fitted values",
        title="Figure 6. Sparse and dense rewards on a chain (a stand-in)",
    )
    axes.plot(grid, columns["dense"], color=BLUE, label="dense rewards")
    axes.plot(grid, columns["sparse"], ":", color=ORANGE, linewidth=2, label="one reward")
    axes.plot(grid, columns["dense_centred"], "--", color=GREY, label="dense, less their mean")
    axes.set(xlim=(0, 1), yscale="log")
    axes.set_yticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
    add_legend(figure)
    caption = (
        "The paper says only that the chain has 7 states. Assumed, and chosen to show its effect: "
        f"a step right with probability {RIGHTWARDS}, else left, staying put at a wall; discount "
        f"{DISCOUNT}; fitted value iteration on 1, x and x²; a reward of 1 in the middle, or "
        f"{', '.join(map(str, DENSE))}. The dense curve owes most of its height to the mean "
        "reward, which has no bearing on the best policy; the dashed line takes that away."
    )
    return Drawing(figure=figure, columns=columns, caption=caption)


def chain(rewards: Floats) -> Model:
    states = np.arange(len(rewards))
    moves = np.zeros((1, len(states), len(states)))
    moves[0, states, np.minimum(states + 1, states[-1])] = RIGHTWARDS
    moves[0, states, np.maximum(states - 1, 0)] = 1 - RIGHTWARDS
    return Model.from_arrays(moves, rewards[:, None], action_axis=0)


def value_errors(rewards: Floats, planning_discounts: list[float]) -> list[float]:
    model, solver = chain(rewards), FittedValueIteration(Polynomial(2))
    truth = optimal_values(model, DISCOUNT)
    runs = [
        Run.planned(discount=DISCOUNT, planning_discount=planning, lookahead_weight=planning)
        for planning in planning_discounts
    ]
    fitted = np.array(
        [trained(partial(solver._on_model, model), run).fitted_values for run in runs]
    )
    return np.abs(fitted - truth).max(axis=1).tolist()
