"""Notes: what was assumed or left out in a job that did not fail."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")

_NUMBER_OR_TALLY = re.compile(r" \(and \d+ more like it\)$|(?<![\w'])\d[\d,.]*(e[+-]\d+)?(?![\w'])")
# What a terminal obeys, what reverses the direction of text, and what XML or UTF-8 cannot hold.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class _Notes(list[str]):
    """The notes of a job. Those that differ only in their numbers are folded into the first."""

    def __init__(self) -> None:
        self.alike: dict[str, list[str]] = {}

    def add(self, message: str) -> None:
        if message not in (alike := self.alike.setdefault(_wording(message), [])):
            alike.append(message)
            self[:] = [
                f"{first} (and {len(others)} more like it)" if others else first
                for first, *others in self.alike.values()
            ]


_collections: ContextVar[tuple[_Notes, ...]] = ContextVar("notes", default=())


def note(message: str) -> None:
    """Tell the user now, and add the note to those being collected. A job says each once."""
    collections = _collections.get()
    if not any(_wording(message) in notes.alike for notes in collections):
        # Unconfigured logging sends warnings to stderr, which is where notes belong.
        logging.getLogger("nearsight").warning("%s", printable(message))
    for notes in collections:
        notes.add(message)


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Yield a list that receives the notes of the block, for a problem or a result to keep."""
    notes = _Notes()
    token = _collections.set((*_collections.get(), notes))
    try:
        yield notes
    finally:
        _collections.reset(token)


def merged_notes(*groups: Iterable[str]) -> tuple[str, ...]:
    """Join the notes of several stages of a job, in order, and keep the first of each kind."""
    merged: dict[str, str] = {}
    for message in (message for group in groups for message in group):
        merged.setdefault(_wording(message), message)
    return tuple(merged.values())


def keeps_notes(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Put the notes that arise in making a problem into its `notes`, for results to carry."""

    @wraps(make)
    def making(*arguments: Arguments.args, **settings: Arguments.kwargs) -> Made:
        with collected_notes() as notes:
            problem: Any = make(*arguments, **settings)
        merged = merged_notes(problem.notes, notes)
        return problem if merged == problem.notes else replace(problem, notes=merged)

    return making


def printable(text: str) -> str:
    r"""Spell out the control characters in a user's text, such as ESC as ``\x1b``."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _wording(message: str) -> str:
    return _NUMBER_OR_TALLY.sub("", message)
