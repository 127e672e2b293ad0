"""What `solve` and `evaluate` return."""

from dataclasses import dataclass, field
from typing import Literal

from nearsight.core.aliases import Floats, Status
from nearsight.core.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Score:
    """A policy's expected return at the true discount.

    Attributes
    ----------
    stderr
        0 for an exact score; None when there were too few samples to tell.
    interval
        A 95% confidence interval. An end is infinite when the samples do not limit it.
    kind
        How it was found. A `held_out` score is an estimate from a log, never the true return.
    samples
        The episodes, folds or training runs behind it.
    truncated
        How many episodes were cut off before their end.
    steps
        Transitions simulated.
    """

    mean: float
    stderr: float | None
    interval: tuple[float, float]
    kind: Literal["exact", "simulated", "held_out"]
    samples: int = 0
    truncated: int = 0
    steps: int = 0


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """How much of a problem a log of labelled states has seen.

    Attributes
    ----------
    states, pairs
        The states, and the (state, action) pairs, that some transition left from.
    possible_pairs
        Those states times the number of actions.
    usable_pairs
        The pairs seen at least `min_count` times.
    fallback_states
        The states with no usable pair.
    """

    transitions: int
    states: int
    pairs: int
    possible_pairs: int
    usable_pairs: int
    fallback_states: int
    min_count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """A policy found at one planning discount, and what it earns at the true one.

    Attributes
    ----------
    policy, score
        None if the solver diverged.
    status
        Why the solver stopped: `converged`, `budget` (it ran its set iterations),
        `not_converged` or `diverged`.
    values
        For a model, the policy's true values at `discount`, in the order of `model.states`.
    fitted_values
        For a model or a labelled log, the solver's own values at `planning_discount`.
    loss_bound
        For a model, a proven limit on how far below optimal the policy is, in any state, at
        `discount`. None where no bound can be proven.
    minimize
        Whether scores and values are costs.
    """

    policy: Policy | None
    status: Status
    score: Score | None
    method: str
    discount: float
    planning_discount: float
    lookahead_weight: float
    iterations: int
    steps: int
    seconds: float
    minimize: bool = False
    values: Floats | None = field(default=None, repr=False)
    fitted_values: Floats | None = field(default=None, repr=False)
    weights: Floats | None = field(default=None, repr=False)
    loss_bound: float | None = None
    coverage: Coverage | None = None
    learning_curve: tuple[float, ...] = field(default=(), repr=False)

    def _repr_html_(self) -> str:
        from nearsight.report.notebook import solution_html

        return solution_html(self)
