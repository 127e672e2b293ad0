"""What every solver is given and what it gives back."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from nearsight.core.aliases import Floats, Progress, Rng, Status
from nearsight.core.checks import check_count
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy

# How `max_seconds` is divided. Each is a share of the time that is left when a stage begins.
# A stage's main work, such as training. The rest is for choosing an iterate and scoring it.
MAIN_SHARE = 0.8
# The first of two stages, such as the search before its winner is trained.
FIRST_SHARE = 0.5
# A side job, such as a pilot run, or the overrun of an iteration that is under way.
SIDE_SHARE = 0.1


def root_seed(rng: Rng) -> int:
    """Turn a caller's `rng` into the one seed from which a job derives all others.

    Unlike a generator, an integer can be shared, journalled and sent to a worker unchanged.
    """
    if rng is None:
        return int.from_bytes(os.urandom(4))
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**32))
    return check_count("the seed", rng, least=0)


def child_seed(seed: int, *path: int) -> int:
    """Derive a seed that is independent of those at every other path.

    It fits in 32 bits, which is all that some libraries accept.
    """
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])


def no_progress(stage: str, done: float) -> None:
    """Report to nobody."""


def part_of(progress: Progress, stage: str, index: int, count: int) -> Progress:
    """Report a task as one of the `count` equal parts of a stage."""
    return lambda _, done: progress(stage, (index + done) / count)


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """The part of a job that is not a solver's own settings. Its values are already checked.

    Attributes
    ----------
    objective
        The true one, for learning curves and horizons. Values are fitted at `planning_discount`.
    settings
        Those that a kind of problem reads for itself, by name.
    jobs
        The most threads to use. Results do not depend on it.
    progress
        To be called at least once a second, which is also how a run is cancelled.
    warm_start
        Values from a nearby planning discount. An exact solver may begin from them.
    current
        The user's own rule, which a learner may begin from.
    deadline
        When the job must be over, by `time.monotonic`.
    iterate
        Whether a run that has not converged returns the iterate that scores best, or its last.
    role
        A solver may make a search's many trials cheaper than its winner, or a run on its own.
    """

    objective: Objective
    planning_discount: float
    lookahead_weight: float
    settings: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    jobs: int = 1
    progress: Progress = no_progress
    warm_start: Floats | None = None
    current: Policy | None = None
    deadline: float = math.inf
    iterate: Literal["best", "last"] = "best"
    role: Literal["alone", "trial", "winner"] = "alone"

    @classmethod
    def planned(
        cls,
        *,
        discount: float | Objective,
        planning_discount: float,
        lookahead_weight: float | None = None,
        **others: Any,
    ) -> Run:
        """Look ahead with the planning discount, unless a weight is given."""
        return cls(
            objective=discount if isinstance(discount, Objective) else Objective(discount=discount),
            planning_discount=planning_discount,
            lookahead_weight=planning_discount if lookahead_weight is None else lookahead_weight,
            **others,
        )

    @property
    def discount(self) -> float:
        return self.objective.discount

    @property
    def is_trial(self) -> bool:
        return self.role == "trial"

    @property
    def is_relative(self) -> bool:
        """Whether to fit values only up to a constant, wherever no ending anchors them."""
        return self.objective.is_relative(self.planning_discount)

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def within(self, share: float) -> Run:
        """Return the same run with only a share of the time that is left."""
        return replace(self, deadline=time.monotonic() + share * self.seconds_left)

    def staged(self, stage: str, *path: int) -> Run:
        """Return a part of the run that reports as `stage`. Given a path, it has its own seed."""
        seed = child_seed(self.seed, *path) if path else self.seed
        return replace(self, seed=seed, progress=lambda _, done: self.progress(stage, done))

    def for_worker(self) -> Run:
        """Return the run as one of many in a pool, which keeps the time and reports for them."""
        return replace(self, jobs=1, progress=no_progress, deadline=math.inf)


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """A solver's result, before it is scored.

    Attributes
    ----------
    policy
        None only if the solver diverged. On a model or a labelled log it is a `TabularPolicy`.
    method
        What was used, if the solver's name does not say it all.
    fitted_values
        For a model or a labelled log, the solver's own values at the planning discount.
    relative_values
        From an exact solver of the average reward, whose `fitted_values` are then per step.
    loss_bound
        Proven by an exact solver, for the policy at the planning discount.
    steps
        Transitions simulated.
    learning_curve
        The estimated return during each iteration on a simulator; NaN where there is none.
    """

    policy: Policy | None
    status: Status = "budget"
    iterations: int = 0
    earlier_iterate: int | None = None
    method: str | None = None
    fitted_values: Floats | None = None
    relative_values: Floats | None = None
    weights: Floats | None = None
    loss_bound: float | None = None
    steps: int = 0
    learning_curve: tuple[float, ...] = ()


class Solver:
    """Settings that turn a problem into a policy. Subclasses are frozen dataclasses.

    Those in `core.iterates` say which kinds of problem a solver takes.
    """

    _name: ClassVar[str]
    # Whether it only compares whole policies by their scores, and so needs no prices.
    _ranks_by_play: ClassVar[bool] = False
