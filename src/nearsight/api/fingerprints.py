"""Checksums of problems and solvers, by which a journal knows its own search in a later process."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import islice
from numbers import Number
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearsight.core.simulator import Simulator
from nearsight.sampling.episodes import transitions

_PLAYED_STEPS = 200


def fingerprint(subject: Any) -> str:
    """Digest data by value and a user's functions by their code and what it refers to."""
    if isinstance(subject, Simulator):
        # An environment keeps its rules out of sight, but they show in its play.
        played = transitions(subject, None, seed=0, max_steps=subject.max_steps)
        subject = [subject, list(islice(played, _PLAYED_STEPS))]
    digest = hashlib.sha256()
    for piece in _pieces(subject, {}):
        digest.update(piece)
    return digest.hexdigest()[:16]


def _pieces(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | Number | np.generic | range):
        yield f"{value!r},".encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).view(np.uint8)
    elif id(value) not in seen:
        seen[id(value)] = value
        yield getattr(value, "__qualname__", type(value).__qualname__).encode()
        for part in _parts(value):
            yield from _pieces(part, seen)


def _parts(value: Any) -> list[Any]:
    value = getattr(value, "py_func", value)
    match value:
        case np.ndarray():
            return [repr(value.tolist())]
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(repr, value))
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType():
            named = [value.__globals__.get(name) for name in _names(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            own = [value.__defaults__, value.__kwdefaults__, enclosed]
            return own if _is_library_code(value) else [*own, value.__code__, named]
        case type():
            return []
    if issparse(value):
        rows = value.tocsr()
        return [rows.data, rows.indices, rows.indptr]
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    return [value.get_params()] if hasattr(value, "get_params") else []


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library_code(function: FunctionType) -> bool:
    is_ours = (function.__module__ or "").startswith("nearsight.")
    return is_ours or "site-packages" in function.__code__.co_filename
