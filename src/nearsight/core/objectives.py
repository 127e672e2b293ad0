"""What a policy is judged by: a discounted return, a long-run average, or a finite horizon."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from nearsight.core.errors import InputError
from nearsight.core.measures import Limit


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective:
    """The discounted return, until the episode ends. Subclasses are the other objectives.

    Attributes
    ----------
    minimize
        Whether the user's numbers are costs. Every layer below the verbs sees them negated.
    is_average
        Whether scores are per step in the long run, and not totals over an episode.
    steps
        The length of a horizon. It is None for the other objectives.
    final_rewards
        Paid by the state that an episode is in after a horizon's steps, unless it has ended: an
        array over the states of a model or a labelled log, a function of any other state, or None.
    measures, limits
        The measures and ratios that were asked for or are limited, and the limits on them.
    """

    discount: float
    minimize: bool = False
    measures: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    steps: int | None = field(default=None, init=False)
    final_rewards: Any = field(default=None, init=False)
    is_average: ClassVar[bool] = False

    @property
    def ends_at_limit(self) -> bool:
        """Whether a truncated episode is over. Under a discount or an average it would go on."""
        return self.steps is not None or (self.discount == 1 and not self.is_average)

    def is_relative(self, planning_discount: float) -> bool:
        """Whether stationary values at this planning discount matter only up to a constant."""
        return False

    def steps_that_count(self, faded: float) -> int | None:
        """Return the number of steps before the horizon ends or the discount falls below `faded`.

        It is None if every step counts, however late.

        Examples
        --------
        >>> Objective(discount=0.5).steps_that_count(0.1)
        4
        """
        if self.discount == 1:
            return self.steps
        fades = 1 + int(math.log(faded) / math.log(self.discount)) if self.discount else 1
        return min(fades, self.steps or fades)

    def with_final_rewards(self, final_rewards: Any) -> Self:
        """Return the same objective, with its final rewards in another form."""
        return self

    def with_final_costs_negated(self) -> Self:
        """Turn listed final rewards from the user's sign to the solvers', or back again."""
        if not self.minimize or self.final_rewards is None:
            return self
        return self.with_final_rewards(0.0 - self.final_rewards)


@dataclass(frozen=True, kw_only=True, eq=False)
class Average(Objective):
    """The long-run reward per step. After an ending, every step earns 0."""

    discount: float = 1.0
    is_average: ClassVar[bool] = True

    def is_relative(self, planning_discount: float) -> bool:
        return planning_discount == 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Horizon(Objective):
    """The return of the first `steps` steps, and then the `final_rewards`."""

    steps: int = field()
    discount: float = 1.0
    final_rewards: Any = None

    def is_relative(self, planning_discount: float) -> bool:
        return planning_discount == 1

    def with_final_rewards(self, final_rewards: Any) -> Self:
        return replace(self, final_rewards=final_rewards)


def check_timed(objective: Objective) -> None:
    """Refuse an objective that has no meaning where steps have durations."""
    if objective.steps is not None and objective.discount < 1:
        raise InputError(
            "a horizon counts steps, and with durations a discount counts time; give only one"
        )
    if objective.discount == 0:
        raise InputError("with durations, give a discount above 0")
