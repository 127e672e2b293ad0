"""Lending a command's progress bar to the searches for states that a user's own file starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nearsight.core.aliases import Progress

shown_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def showing_searches(progress: Progress) -> Iterator[Progress]:
    """Report to `progress` every search in the block that was given none."""
    token = shown_progress.set(progress)
    try:
        yield progress
    finally:
        shown_progress.reset(token)
