"""Finding out which measures a simulator gives."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from types import CodeType

from nearsight.core.listed_outcomes import names_in
from nearsight.core.measures import parts_of
from nearsight.core.simulator import Simulator
from nearsight.simulation.play import Transition, transitions

# Random play looks for measures for the first number of steps, and for the second if it needs to.
_FIRST_STEPS, _MOST_STEPS = 40, 2000
_EPISODE_STEPS = 500


def with_measures_found(simulator: Simulator, asked: Iterable[str]) -> Simulator:
    """Return the simulator with its measures' names. Refuse any name asked for that it lacks."""
    wanted = [*filter(None, [simulator.duration]), *asked]
    if not wanted and str(getattr(simulator.step, "__module__", "")).startswith(
        "nearsight.domains"
    ):
        return simulator
    limit = simulator.max_steps or (_EPISODE_STEPS if wanted else _FIRST_STEPS)
    played = transitions(simulator, None, seed=0, max_steps=limit)
    found = _names(islice(played, _FIRST_STEPS))
    parts = {part.strip() for name in wanted if name not in found for part in name.split("/")}
    if not parts <= found or (found and simulator.explicit_states):
        found |= _names(islice(played, _MOST_STEPS))
    # A measure of a rare event may not have come up, but its name is in the code.
    code = getattr(simulator.outcomes or simulator.step, "__code__", None)
    found |= parts & set(_texts(code))
    names = sorted(found, key=lambda name: (name != simulator.duration, name))
    for name in wanted:
        parts_of(name, names)
    return replace(simulator, _measures=tuple(names)) if names else simulator


def _names(played: Iterable[Transition]) -> set[str]:
    last_items = (one.result[-1] for one in played)
    return {name for item in last_items if isinstance(item, dict) for name in names_in(item)}


def _texts(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple):
        for part in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _texts(part)
