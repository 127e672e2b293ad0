"""The earlier form of `assembly.uniformised`."""

from typing import Any

from nearsight.models import assembly


def uniformised(rows: Any) -> Any:
    steps = assembly.uniformised(rows)
    return steps, steps.event_rate
