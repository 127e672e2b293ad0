"""Refusing bad input from code that runs plain or compiled."""

from nearsight.core.errors import InputError
from nearsight.jit.compiler import COMPILED_FORMS


def refuse(message: str, first: object, second: object) -> None:
    """Raise an `InputError` about two values."""
    raise InputError(" ".join(message.format(first, second).split()))


def _refuse_without_words(message: str, first: object, second: object) -> None:
    raise InputError  # compiled code cannot format; a plain replay finds the words


COMPILED_FORMS[refuse] = _refuse_without_words
