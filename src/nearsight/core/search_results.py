"""What `tune` and `search_discount` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from nearsight.core.aliases import Status
from nearsight.core.policy import Policy
from nearsight.core.results import Score, Solution

Verdict: TypeAlias = Literal["lower", "keep", "unclear"]
Stage: TypeAlias = Literal["search", "continue", "confirm", "earlier"]
# What is searched beside the planning discount, by the names of the axes.
Settings: TypeAlias = Mapping[str, float]


class Point(NamedTuple):
    """A planning discount, and the settings that differ from their defaults, sorted by name."""

    planning_discount: float
    settings: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, planning_discount: float, settings: Settings) -> "Point":
        return cls(planning_discount, tuple(sorted(settings.items())))


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training run and its score.

    Attributes
    ----------
    stage
        `search` trials choose the winner, and `confirm` trials compare it with the baseline on
        fresh seeds. A `continue` trial is a `search` run that was trained further. An `earlier`
        one is from a journal that another release began, and plays no part in the verdict.
    score
        None if the run diverged or failed, and then `message` says why.
    fold_scores
        For a log, the held-out score on each fold, of which `score` is the mean.
    """

    planning_discount: float
    settings: Settings = field(default_factory=dict)
    seed: int
    stage: Stage = "search"
    status: Status | Literal["failed"]
    score: float | None
    steps: int = 0
    seconds: float = field(default=0.0, compare=False)
    message: str = ""
    loss_bound: float | None = None
    learning_curve: tuple[float | None, ...] = field(default=(), repr=False)
    fold_scores: tuple[float | None, ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """The search trials of one planning discount and its settings, taken together.

    Attributes
    ----------
    mean, stderr, interval
        Over the runs that gave a score; None when there are too few.
    status
        The worst of its runs' statuses.
    contender
        Whether it is the winner or cannot be told from it.
    """

    planning_discount: float
    settings: Settings
    mean: float | None
    stderr: float | None
    interval: tuple[float, float] | None
    runs: int
    failures: int
    status: Status | Literal["failed"]
    contender: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Tuning(Solution):
    """The solution at the best planning discount found, and the evidence for that choice.

    Attributes
    ----------
    verdict
        `lower` if a lower planning discount beats the baseline or the baseline diverged;
        `keep` if it does not help; `unclear` if the budget could not tell.
    policy
        None from `search_discount`, which knows nothing of the learner but its scores.
    fitted_values
        None, since values at a tuned discount and penalty are not on the scale of the score.
    score
        Of what is returned, on fresh seeds that only it and one rival were run on.
    baseline, baseline_settings
        The score when planning at `discount`, with the settings that did best there; None if
        that diverged.
    gain
        How much better than the baseline the best lower discount does: exactly 0 if the baseline
        is shown to be the best, and None without a baseline.
    predicted_discount
        What the paper's bound suggests, where it could be estimated.
    loss_bounds
        For a model, the proven loss bound of the policy found at each planning discount.
    seed
        The `rng` that repeats this search.
    """

    verdict: Verdict
    settings: Settings
    score: Score = field()
    baseline: Score | None
    gain: Score | None
    candidates: tuple[Candidate, ...] = field(repr=False)
    trials: tuple[Trial, ...] = field(repr=False)
    seed: int
    baseline_settings: Settings = field(default_factory=dict)
    policy: Policy | None = field(default=None, repr=False)
    predicted_discount: float | None = None
    loss_bounds: Mapping[float, float] = field(default_factory=dict, repr=False)


def point_of(record: Trial | Candidate | Tuning) -> Point:
    return Point.of(record.planning_discount, record.settings)
