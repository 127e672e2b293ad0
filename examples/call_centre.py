"""Which calls to answer, for the most revenue a minute:

nearsight solve examples/call_centre.py:problem --average --current examples/call_centre.py:today
"""

import heapq
from dataclasses import dataclass

import nearsight as ns

AGENTS, CALLS_A_MINUTE, MINUTES_A_CALL = 5, 2.0, 3.0
KEY_SHARE, KEY_VALUE, USUAL_VALUE = 0.4, 20.0, 4.0


@dataclass
class Centre:
    now: float
    hang_ups: list[float]  # the event list: when each call in progress will end
    is_key: bool  # whether the call that is ringing is from a key account


def reset(rng):
    return Centre(now=0.0, hang_ups=[], is_key=rng.random() < KEY_SHARE)


def step(centre, action, rng):
    """Answer or divert the call that is ringing, and go on to the next one."""
    hang_ups, revenue = list(centre.hang_ups), 0.0
    is_answered = action == "answer" and len(hang_ups) < AGENTS
    if is_answered:
        heapq.heappush(hang_ups, centre.now + rng.exponential(MINUTES_A_CALL))
        revenue = KEY_VALUE if centre.is_key else USUAL_VALUE
    wait = rng.exponential(1 / CALLS_A_MINUTE)
    while hang_ups and hang_ups[0] <= centre.now + wait:
        heapq.heappop(hang_ups)
    after = Centre(centre.now + wait, hang_ups, rng.random() < KEY_SHARE)
    return after, revenue, False, {"minutes": wait, "calls": 1, "answered": is_answered}


def observe(centre):
    """Nobody knows when the calls in progress will end."""
    return len(centre.hang_ups), centre.is_key


problem = ns.Simulator(
    reset=reset, step=step, actions=["answer", "divert"], observe=observe, duration="minutes"
)


def today(seen):
    return "answer"
