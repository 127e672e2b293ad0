"""The true values of a policy on a model."""

from dataclasses import replace

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label
from nearsight.core.errors import InputError, UndefinedReturnError
from nearsight.core.model import Model
from nearsight.exact.chains import Chain
from nearsight.exact.graphs import closed_classes, steps_to

# A lap's gains and losses cancel if they agree to this share of their size.
_CANCELLING = 1e-12


def policy_values(
    model: Model, rows: Ints, discount: float, *, jobs: int = 1, guess: Floats | None = None
) -> Floats:
    """Return the expected return from each state, to about the precision of floating point.

    At discount 1, a loop that pays nothing is worth 0, and a state that can reach a losing loop
    is worth minus infinity. A loop that gains, or whose total never settles, is refused.
    """
    chain = Chain.of(model, rows, float(discount), jobs)
    if guess is not None and not np.isfinite(guess).all():
        guess = None
    if discount < 1:
        return chain.values(guess)
    classes = closed_classes(chain.moves, chain.endings)
    trends = loop_trends(chain, classes)
    _refuse_loops_without_a_total(model, trends)
    doomed = np.isfinite(steps_to(chain.moves, trends < 0))
    return np.where(doomed, -np.inf, chain.stopped_at(doomed | (classes >= 0)).values(guess))


def loop_trends(chain: Chain, classes: Ints) -> Floats:
    """Return 1 in the closed classes that gain over time and -1 in those that lose.

    It is NaN where gains and losses cancel, and 0 in all other states.
    """
    looping = classes >= 0
    gains = np.isin(classes, classes[looping & (chain.rewards > 0)])
    losses = np.isin(classes, classes[looping & (chain.rewards < 0)])
    trends = gains.astype(float) - losses
    mixed = np.flatnonzero(gains & losses)
    if mixed.size:
        # A class has the sign of one lap, from any one of its states back to that state.
        _, firsts, class_of = np.unique(classes[mixed], return_index=True, return_inverse=True)
        homes, stops = mixed[firsts], ~(gains & losses)
        stops[homes] = True
        net = _lap_totals(chain, homes, stops)
        gross = _lap_totals(replace(chain, rewards=np.abs(chain.rewards)), homes, stops)
        trends[mixed] = np.where(np.abs(net) > _CANCELLING * gross, np.sign(net), np.nan)[class_of]
    return trends


def first_label(model: Model, marked: Bools) -> Label:
    """Return the label of the first marked state, as the user wrote it."""
    return model.states[marked][:1].tolist()[0]


def _lap_totals(chain: Chain, homes: Ints, stops: Bools) -> Floats:
    return chain.rewards[homes] + chain.moves[homes] @ chain.stopped_at(stops).values()


def _refuse_loops_without_a_total(model: Model, trends: Floats) -> None:
    for marked, error, fault in (
        (trends > 0, InputError, "keeps gaining, so its return is unbounded"),
        (
            np.isnan(trends),
            UndefinedReturnError,
            "gains and loses by turns, so its return is undefined",
        ),
    ):
        if marked.any():
            raise error(
                f"at discount 1 the policy never ends from state {first_label(model, marked)!r} "
                f"and {fault}; use a discount below 1"
            )
