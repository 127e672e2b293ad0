"""Figures 2 to 6, which take only moments to draw."""

from functools import partial

import numpy as np

from nearsight import theory
from nearsight.core.aliases import Floats
from nearsight.core.model import Model
from nearsight.core.solver import Run
from nearsight.exact.backups import greedy
from nearsight.exact.evaluation import policy_values
from nearsight.learners.driver import trained
from nearsight.learners.features import Polynomial
from nearsight.learners.linear.solver import FittedValueIteration
from nearsight.paper import printed
from nearsight.paper.drawing import Drawing
from nearsight.report.plots.style import BLUE, GREEN, GREY, ORANGE, add_legend, new_figure
from nearsight.theory.losses import optimal_values
from nearsight.theory.model_bounds import greedy_residual_bound

DISCOUNT, EPSILON, MAX_REWARD = 0.9, 0.01, 10.0
# The paper gives no details of the chain in Figure 6, so these are ours.
CHAIN_DISCOUNT, RIGHTWARDS = 0.95, 0.8
SPARSE = np.array([0, 0, 0, 1.0, 0, 0, 0])
DENSE = np.array([0.4, 0.8, 0.5, 0.1, 0.9, 0.3, 0.6])


def figure_2() -> Drawing:
    """The global bound against the planning discount."""

    def bound(planning: float) -> float:
        return theory.global_bound(
            planning_discount=planning, discount=DISCOUNT, epsilon=EPSILON, max_reward=MAX_REWARD
        )

    best = theory.global_bound_discount(discount=DISCOUNT, epsilon=EPSILON)
    grid = sorted([*even_grid(0, DISCOUNT), best])
    bounds = [bound(planning) for planning in grid]
    figure, axes = new_figure(
        xlabel="planning discount β",
        ylabel="bound on the loss",
        title="Figure 2. The global bound has its minimum below the true discount",
    )
    axes.plot(grid, bounds, label="global bound")
    axes.plot(best, bound(best), "o", color=ORANGE, label=f"{bound(best):.2f} at β = {best:.3f}")
    axes.set(xlim=(0, 1), ylim=(60, 110))
    add_legend(figure)
    caption = (
        f"The global bound with discount {DISCOUNT}, ε = {EPSILON} and rewards from 0 to "
        f"{MAX_REWARD:g}, as in the paper; nothing is assumed. Its minimum is {bound(best):.6f}, "
        f"at {best:.6f}. It leaves the paper's axes on its way to {bounds[-1]:g} at {DISCOUNT}."
    )
    columns = {"planning_discount": grid, "bound": bounds}
    return Drawing(figure=figure, columns=columns, caption=caption)


def figure_3() -> Drawing:
    """The epsilon above which Proposition 6 lowers the discount."""
    grid = even_grid(0, 1)
    thresholds = [theory.epsilon_threshold(discount=discount) for discount in grid]
    figure, axes = new_figure(
        xlabel="discount γ",
        ylabel="threshold for ε",
        title="Figure 3. The longer the horizon, the less error it takes to favour a shorter one",
    )
    axes.plot(grid, thresholds)
    axes.set(xlim=(0, 1), ylim=(0, 0.5))
    caption = (
        "Above this curve, the global bound is least at a planning discount below γ "
        "(Proposition 6). Nothing is assumed."
    )
    return Drawing(
        figure=figure, columns={"discount": grid, "epsilon": thresholds}, caption=caption
    )


def figure_4() -> Drawing:
    """The looseness of the Bellman error bound on the two-state example."""
    model, grid, bounds, errors = two_state_example(), even_grid(0.8, 0.995, step=0.001), [], []
    for discount in grid:
        values = _first_policy_values(model, discount)
        residual = _residual(model, values, discount)
        bounds.append(printed.bellman_bound(planning_discount=discount, residual=residual))
        errors.append(float(np.abs(optimal_values(model, discount) - values).max()))
    ratios = np.divide(bounds, errors).tolist()
    figure, axes = new_figure(
        xlabel="discount γ",
        ylabel="printed bound / true error",
        title="Figure 4. The Bellman error bound grows loose",
    )
    axes.plot(grid, ratios)
    axes.set(xlim=(0.8, 1), ylim=(0, 205))
    caption = (
        "The paper's two-state example. Assumed: the curve ends at 0.995, and the true error is "
        "that of the values, since their greedy policy is optimal and loses nothing. The printed "
        "formula does bound that error, but in general it is no guarantee on a policy's loss."
    )
    columns = {"discount": grid, "printed_bound": bounds, "value_error": errors, "ratio": ratios}
    return Drawing(figure=figure, columns=columns, caption=caption)


def figure_5() -> Drawing:
    """The global Bellman bound on the two-state example, under each reading of the paper."""
    model, grid = two_state_example(), even_grid(0, DISCOUNT)
    held, (_, max_reward) = _first_policy_values(model, DISCOUNT), theory.reward_range(model)

    def as_printed(planning: float, values: Floats, scale: float) -> float:
        residual = _residual(model, values, planning)
        return printed.global_bellman_bound(
            planning_discount=planning, discount=DISCOUNT, residual=residual, max_reward=scale
        )

    refitted = {planning: _first_policy_values(model, planning) for planning in grid}
    columns = {
        "planning_discount": grid,
        "printed_rescaled": [as_printed(at, refitted[at], MAX_REWARD) for at in grid],
        "printed_literal": [as_printed(at, refitted[at], max_reward) for at in grid],
        "printed_values_held": [as_printed(at, held, max_reward) for at in grid],
        "repaired": [greedy_residual_bound(model, refitted[at], at, DISCOUNT) for at in grid],
    }
    figure, axes = new_figure(
        xlabel="planning discount β",
        ylabel="bound on the loss",
        title="Figure 5. The global Bellman bound, which the paper does not determine",
    )
    axes.plot(grid, columns["printed_rescaled"], label="printed, rescaled (a guess)")
    axes.plot(grid, columns["printed_literal"], "--", color=GREY, label="printed, literal")
    axes.plot(grid, columns["printed_values_held"], ":", color=ORANGE, label="printed, values held")
    axes.plot(grid, columns["repaired"], color=GREEN, label="repaired: a guarantee")
    axes.set(xlim=(0, 1), ylim=(0, 105))
    add_legend(figure)
    caption = (
        "The two-state example at discount 0.9. Read literally, with the first policy's values at "
        "each β, the printed formula only rises and does not fit the paper's axis of 50 to 250. "
        "Assumed for the solid blue line, which does fit: Figure 2's largest reward of 10 in the "
        "discount term. The dotted line holds the values at (10, 20). The printed formula is false "
        "in general; only the green line is a guarantee."
    )
    return Drawing(figure=figure, columns=columns, caption=caption)


def figure_6() -> Drawing:
    """The distance from fitted values to the true ones, against the planning discount."""
    grid = even_grid(0, CHAIN_DISCOUNT, step=0.01)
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
        f"{CHAIN_DISCOUNT}; fitted value iteration on 1, x and x²; a reward of 1 midway, or "
        f"{', '.join(map(str, DENSE))}. The dense curve owes most of its height to the mean "
        "reward, which has no bearing on the best policy; the dashed line takes that away."
    )
    return Drawing(figure=figure, columns=columns, caption=caption)


FIGURES = {2: figure_2, 3: figure_3, 4: figure_4, 5: figure_5, 6: figure_6}


def chain(rewards: Floats) -> Model:
    states = np.arange(len(rewards))
    moves = np.zeros((1, len(states), len(states)))
    moves[0, states, np.minimum(states + 1, states[-1])] = RIGHTWARDS
    moves[0, states, np.maximum(states - 1, 0)] = 1 - RIGHTWARDS
    return Model.from_arrays(moves, rewards[:, None], action_axis=0)


def value_errors(rewards: Floats, planning_discounts: list[float]) -> list[float]:
    model, solver = chain(rewards), FittedValueIteration(Polynomial(2))
    truth = optimal_values(model, CHAIN_DISCOUNT)
    runs = [
        Run.planned(discount=CHAIN_DISCOUNT, planning_discount=planning, lookahead_weight=planning)
        for planning in planning_discounts
    ]
    fitted = np.array(
        [trained(partial(solver._on_model, model), run).fitted_values for run in runs]
    )
    return np.abs(fitted - truth).max(axis=1).tolist()


def two_state_example() -> Model:
    """Section 4: action 0 stays, for rewards 1 and 2; action 1 goes to state 1, for 2."""
    moves = np.array([np.eye(2), [[0, 1], [0, 1]]])
    return Model.from_arrays(moves, np.array([[1.0, 2.0], [2.0, 2.0]]), action_axis=0)


def even_grid(first: float, last: float, step: float = 0.005) -> list[float]:
    return np.linspace(first, last, round((last - first) / step) + 1).round(6).tolist()


def _first_policy_values(model: Model, discount: float) -> Floats:
    return policy_values(model, model.first_row[:-1], discount)


def _residual(model: Model, values: Floats, discount: float) -> float:
    return float(np.abs(greedy(model, values, discount)[0] - values).max())
