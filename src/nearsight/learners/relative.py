"""Planning at discount 1 in a problem that never ends, where only differences of value settle."""

from nearsight.core.aliases import Bools, Floats
from nearsight.core.model import Model
from nearsight.core.solver import Run

# Whole steps would swing for ever on a periodic chain. Shorter ones have the same fixed point.
STEP_SHARE = 0.8


def has_relative_values(model: Model, run: Run, acting: Bools | None = None) -> bool:
    """An ending is worth 0, and so fixes the level of all other values.

    `acting` marks the states that have a value, if features give one to some that have no rows.
    """
    if not run.is_relative:
        return False
    stuck = model.terminal if acting is None else ~acting
    return not (model.endings.any() or stuck[model.transitions.indices].any())


def relative_step(errors: Floats) -> Floats:
    """Turn one-step errors into a change of relative values. Their mean is the reward per step."""
    return STEP_SHARE * (errors - errors.mean())
