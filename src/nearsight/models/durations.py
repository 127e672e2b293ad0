"""A model whose steps differ in length, restated as one in continuous time with the same scores."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from nearsight.core.aliases import Bools, Floats
from nearsight.core.errors import InputError
from nearsight.core.model import ENDED, MOST_OUTCOMES, Model
from nearsight.models.assembly import StateActionRows, outcomes_by_row, uniformised

# A step that takes no time is given this share of the shortest other step's.
_INSTANT = 1e-9


def in_continuous_time(model: Model, discount: float) -> Model:
    """Return a model of rates in which every policy scores what it does here, at this discount.

    Notes
    -----
    A step that lasts τ discounts what follows by ``exp(-β τ)``, and its mean length in discounted
    time is ``T = E[1 - exp(-β τ)] / β``. Rates of ``E[exp(-β τ); next state] / T``, with rewards
    accruing at ``r / T``, give the same Bellman equation. At β = 0 that is the transformation of
    Schweitzer, which keeps long-run averages and undiscounted totals.
    """
    assert model.duration is not None
    moves, endings, lengths = model.transitions, model.endings, model.measures[model.duration]
    _refuse_standstill(model, lengths == 0)
    if discount < 1:
        moves, endings, lengths = _discounted(model, discount)
    lengths = np.where(lengths > 0, lengths, _INSTANT * lengths[lengths > 0].min())
    steps = uniformised(
        StateActionRows(
            states=model.states,
            actions=model.actions,
            row_states=model.row_states,
            row_actions=model.row_actions,
            transitions=csr_array(diags_array(1 / lengths) @ moves),
            rewards=model.rewards / lengths,
            endings=endings / lengths,
            measures={name: amounts / lengths for name, amounts in model.measures.items()},
        )
    )
    steps.transitions.eliminate_zeros()
    changed = ("transitions", "rewards", "endings", "measures", "event_rate", "outcomes")
    return replace(model, duration=None, **{name: getattr(steps, name) for name in changed})


def _discounted(model: Model, discount: float) -> tuple[csr_array, Floats, Floats]:
    """Return the chances of moves and of endings, each discounted, and the rows' lengths T."""
    if model.durations is None:
        raise InputError(
            f"a discount needs the duration of each outcome, which is kept for {MOST_OUTCOMES:,} "
            "outcomes at most; ask for the average, or give the model as rates"
        )
    rows, (_, _, reached, probabilities, durations) = outcomes_by_row(model, model.durations)
    probabilities = probabilities / np.bincount(rows, probabilities)[rows]
    interest, ends = -math.log(discount), reached == ENDED
    weights = probabilities * np.exp(-interest * durations)
    lost = np.bincount(rows, -probabilities * np.expm1(-interest * durations), model.n_rows)
    moves = csr_array((weights[~ends], (rows[~ends], reached[~ends])), model.transitions.shape)
    endings = np.bincount(rows[ends], weights[ends], model.n_rows)
    # The row that pays a terminal state's own reward has no outcomes.
    return moves, np.where(model.row_actions < 0, 1.0, endings), lost / interest


def _refuse_standstill(model: Model, is_instant: Bools) -> None:
    """Refuse a loop of steps that take no time, unless going round it loses something."""
    looping = is_instant & (model.rewards >= 0) & (model.endings == 0)
    while looping.any():
        outside = np.bincount(model.row_states[looping], minlength=model.n_states) == 0
        leaving = looping & (model.transitions @ outside.astype(float) > 0)
        if not leaving.any():
            (state,) = model.states[model.row_states[looping][:1]].tolist()
            raise InputError(
                f"time can stand still: from state {state!r}, steps whose {model.duration!r} is 0 "
                "can follow each other for ever; give them some duration, or a cost"
            )
        looping &= ~leaving
    if is_instant.all():
        raise InputError(f"time stands still: {model.duration!r} is 0 for every step")
