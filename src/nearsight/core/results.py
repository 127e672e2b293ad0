"""What `solve`, `tune`, `evaluate` and `compare` return."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from nearsight.core.aliases import Floats, Label, Status
from nearsight.core.errors import InputError
from nearsight.core.measures import Limit, parts_of
from nearsight.core.objectives import Average, Horizon, Objective
from nearsight.core.policy import Policy
from nearsight.core.solver import Run

Advice: TypeAlias = Literal["switch", "stay", "unclear"]
# The `method` of a solution that `simplify` gave.
TREE_METHOD = "decision tree"

Verdict: TypeAlias = Literal["lower", "keep", "unclear"]
Stage: TypeAlias = Literal["search", "continue", "confirm", "earlier"]
# What is searched beside the planning discount, by the names of the axes.
Settings: TypeAlias = Mapping[str, float]


class Measures(dict[str, "Score"]):
    """The score of each measure, by name. Any ratio ``a/b`` of two can be looked up as well."""

    def __init__(
        self, scores: Any = (), ratio: Callable[[str, str], "Score"] | None = None
    ) -> None:
        super().__init__(scores)
        self._ratio, self._names = ratio, tuple(self)

    def __missing__(self, name: str) -> "Score":
        try:
            above, below = parts_of(name, self._names)
        except InputError as error:
            raise KeyError(str(error)) from None
        if below is None or self._ratio is None:
            raise KeyError(name)
        return self._ratio(above, below)

    def listing(self, names: Iterable[str]) -> "Measures":
        """Return the same measures with these, which may be ratios, listed first."""
        listed = Measures({name: self[name] for name in names} | self, self._ratio)
        listed._names = self._names
        return listed


@dataclass(frozen=True, kw_only=True)
class Score:
    """What a policy is expected to earn, by the true objective.

    Attributes
    ----------
    stderr
        0 for an exact score; None when there were too few samples to tell.
    interval
        A 95% confidence interval. An end is infinite when the samples do not limit it.
    kind
        How it was found. A `held_out` score is an estimate from a log, never the true return.
        An `in_sample` one is from the log that the policy was learned from, and flatters it.
    samples
        The episodes, folds or training runs behind it.
    truncated
        How many episodes were cut off before their end.
    steps
        Transitions simulated.
    abandoned_after
        If an episode showed no sign of ending, the steps after which it was given up. The score
        is then unknown.
    measures
        The score of each measure, by the same objective. A ratio ``"a/b"`` can be looked up too.
    unjudged_share, unjudged_states
        On a log, the share of the policy's time that is spent where the log has no record of its
        action to judge it by, and those states if they have labels.
    """

    mean: float
    stderr: float | None
    interval: tuple[float, float]
    kind: Literal["exact", "simulated", "held_out", "in_sample"]
    samples: int = 0
    truncated: int = 0
    steps: int = 0
    abandoned_after: int | None = field(default=None, repr=False)
    measures: Measures = field(default_factory=Measures, repr=False, compare=False)
    unjudged_share: float = 0.0
    unjudged_states: tuple[Label, ...] = field(default=(), repr=False)

    @property
    def missed_chance(self) -> float | None:
        """An event with a lower chance than this in each step may not have come up in the play.

        A likelier one is met at least 95 times in 100. It is None if nothing was played.
        """
        return min(3 / self.steps, 1.0) if self.steps else None

    def _negated(self) -> "Score":
        low, high = self.interval
        # Unlike -mean, this never gives -0.0.
        return replace(self, mean=0.0 - self.mean, interval=(0.0 - high, 0.0 - low))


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


@dataclass(frozen=True, kw_only=True)
class Polishing:
    """How the policy that the search ended on compares with the one that it began from.

    Attributes
    ----------
    before, after
        Their scores on seeds that the search never saw.
    improvement
        The difference, paired by seed. It is positive when `after` is better, for costs too.
    kept
        Whether the whole interval of `improvement` is above 0. If not, the first policy stays.
    by_splitting
        Whether the scores were estimated by splitting, and not by playing episodes to their end.
    generations
        The batches of candidates that were scored.
    steps, seconds
        Spent on them and on the comparison.
    """

    before: Score
    after: Score
    improvement: Score
    kept: bool
    by_splitting: bool = False
    generations: int
    steps: int
    seconds: float

    @property
    def score(self) -> Score:
        """The score of the policy that stays."""
        return self.after if self.kept else self.before


@singledispatch
def notebook_html(result: object) -> str | None:
    """Draw a result in a notebook. The package `api`, which lies above, registers how."""
    return None


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """What every result holds: its objective, and what to know before trusting it.

    Attributes
    ----------
    warning
        Why the policy may be poor, and what to try. It is None unless there is a sign of that.
    average, horizon
        Whether scores are per step in the long run, or over this many steps.
    final_rewards
        Those of a horizon: an array over listed states, and else a function.
    per_time
        Whether the discount or the average is per unit of continuous time.
    uniform_start
        Whether a score is the mean over all of a model's states, for want of any other start.
    minimize
        Whether scores and values are costs. A positive gain or improvement is better either way.
    random_play
        On a simulator, a rough score of choosing among the legal actions at random.
    notes
        What was assumed or left out, from reading the problem onwards.
    """

    warning: str | None = None
    discount: float
    average: bool = False
    horizon: int | None = None
    final_rewards: Any = field(default=None, repr=False)
    per_time: bool = field(default=False, repr=False)
    uniform_start: bool = field(default=False, repr=False)
    minimize: bool = False
    random_play: Score | None = None
    notes: tuple[str, ...] = ()

    @property
    def _objective(self) -> Objective:
        if self.horizon is None:
            kind = Average if self.average else Objective
            return kind(discount=self.discount, minimize=self.minimize)
        steps, final = self.horizon, self.final_rewards
        return Horizon(
            steps=steps, discount=self.discount, final_rewards=final, minimize=self.minimize
        )

    def _repr_html_(self) -> str | None:
        return notebook_html(self)


_AnyResult = TypeVar("_AnyResult", bound=Result)


def amended(result: _AnyResult, **changes: Any) -> _AnyResult:
    """Do as `dataclasses.replace`, which takes longer over so many fields than a small solve."""
    changed = object.__new__(type(result))
    vars(changed).update(vars(result), **changes)
    return changed


def objective_fields(objective: Objective, problem: Any) -> dict[str, Any]:
    """Return the fields of `Result` that name an objective."""
    start = getattr(problem, "start", None)
    return {
        "discount": objective.discount,
        "average": objective.is_average,
        "horizon": objective.steps,
        "final_rewards": objective.final_rewards,
        "per_time": any(getattr(problem, name, None) for name in ("event_rate", "duration")),
        "uniform_start": start is not None and len(start) > 1 and bool((start == start[0]).all()),
        "minimize": objective.minimize,
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison(Result):
    """A new policy beside current practice, on the same random numbers or the same folds.

    Attributes
    ----------
    advice
        `switch` if the improvement is shown to be above 0, `stay` if it is shown not to be,
        and otherwise `unclear`.
    """

    new: Score
    current: Score
    improvement: Score
    advice: Advice

    def _as_fields(self) -> dict[str, Any]:
        """Return the comparison as the new policy's `Solution` holds it."""
        shared = {name: getattr(self, name) for name in ("current", "improvement", "advice")}
        return {"score": self.new, **shared}


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution(Result):
    """A policy found at one planning discount, and what it earns at the true one.

    Attributes
    ----------
    policy, score
        None if the solver diverged, unless an earlier iterate on a simulator could be kept.
    status
        Why the solver stopped: `converged`, `budget` (it ran its set iterations),
        `not_converged` or `diverged`.
    earlier_iterate
        The number of the iterate that was learned, from 1, if it outscored the solver's last.
    values
        For a model, the policy's true values, in the order of `model.states`: per step for the
        average reward, and at step 0 of a horizon.
    relative_values
        For the average reward on a model, how much more than its long-run rate each state earns
        in all: the bias.
    fitted_values
        For a model or a labelled log, the solver's own values at `planning_discount`.
    parameters
        From `RuleSearch`, the values that it found, by name.
    loss_bound
        For a model, a proven limit on how far below optimal the policy is, in any state, by the
        true objective. None where no bound can be proven. Under limits, it is how far the score
        is from `bound`.
    current, improvement, advice
        As in `Comparison`, if there is current practice to compare with.
    current_policy
        That practice, if it was given as a policy.
    polishing
        What the search on the policy's weights found, if one was asked for. `score` is then that
        of the policy that stayed.
    limits, prices
        The limits that the policy meets, and by name what tightening each one costs, per unit.
    bound
        Under limits on a model, the best score of any policy, even one that acts at random.
    trade_off
        If a limit had several values, the solution for each that can be met. This is the first.
    """

    policy: Policy | None = None
    score: Score | None = None
    status: Status = "converged"
    method: str | None = None
    planning_discount: float
    lookahead_weight: float | None = None
    iterations: int = 0
    earlier_iterate: int | None = None
    steps: int = 0
    seconds: float = 0.0
    learning_curve: tuple[float, ...] = field(default=(), repr=False)
    values: Floats | None = field(default=None, repr=False)
    relative_values: Floats | None = field(default=None, repr=False)
    fitted_values: Floats | None = field(default=None, repr=False)
    weights: Floats | None = field(default=None, repr=False)
    parameters: Mapping[str, float] | None = None
    loss_bound: float | None = None
    coverage: Coverage | None = None
    current: Score | None = None
    improvement: Score | None = None
    advice: Advice | None = None
    current_policy: Policy | None = field(default=None, repr=False)
    polishing: Polishing | None = None
    limits: tuple[Limit, ...] = ()
    prices: Mapping[str, float] = field(default_factory=dict)
    bound: float | None = None
    trade_off: tuple["Solution", ...] = field(default=(), repr=False)


# A solution or a `Tuning`, for the functions that return the kind that they were given.
Found = TypeVar("Found", bound=Solution)


def solution_of(run: Run, **fields: Any) -> Solution:
    """Return a solution with the discounts and the lookahead weight of the run that found it."""
    return Solution(
        discount=run.discount,
        planning_discount=run.planning_discount,
        lookahead_weight=run.lookahead_weight,
        **fields,
    )


# What `tune` and `search_discount` return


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
