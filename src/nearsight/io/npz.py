"""Models and logs from NumPy's NPZ files."""

import math
import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.io.tables.columns import count_known
from nearsight.io.tables.table import existing_file, reading
from nearsight.models.arrays import Arrays, rows_from_arrays
from nearsight.models.assembly import StateActionRows

MAX_ARRAY_BYTES = 8 * 10**9

_NAMES = {
    "transitions": ("transitions", "P", "T", "Q", "tx_mat"),
    "rewards": ("rewards", "R", "r_mat"),
    "start": ("start", "d_0"),
    "state_indices": ("state_indices", "s_indices"),
    "action_indices": ("action_indices", "a_indices"),
}
_CSR_PARTS = ("data", "indices", "indptr", "shape")
_ROLES = {name.lower(): role for role, names in _NAMES.items() for name in names} | {
    name: name for name in ("action_axis", "states", "actions", "terminal", "format", *_CSR_PARTS)
}
# QuantEcon's and ICU-Sepsis's names, which settle the layout.
_STATE_FIRST = {"Q", "tx_mat"}


def read_npz(source: str | os.PathLike[str]) -> tuple[StateActionRows, dict[str, Any]]:
    """Return the rows of the model, and all the arrays by their roles."""
    with _archive(source) as archive:
        stored = list(_members(archive))
        names = _names_by_role(stored)
        arrays = _load(archive, names)
        if unused := [name for name in stored if name not in names.values()]:
            note(f"these arrays of {source} are not used: {show(unused)}")
        arrays = ({"action_axis": 1} if _STATE_FIRST & set(stored) else {}) | arrays
        return _pairs(arrays), arrays


def holds_log(source: str | os.PathLike[str]) -> bool:
    """Tell whether the arrays are named like the columns of a log, and none like a matrix."""
    with _archive(source) as archive:
        stored = list(_members(archive))
    roles = {_ROLES.get(name.lower()) for name in stored}
    return not roles & {"transitions", "indptr"} and count_known(stored, {}) >= 3


def read_npz_columns(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the arrays that have a row for each transition, as most of them do."""
    with _archive(source) as archive:
        arrays = _load(archive, {name: name for name in _members(archive)})
    lengths = {name: np.shape(array)[:1] for name, array in arrays.items()}
    usual = Counter(filter(None, lengths.values())).most_common(1)
    others = [name for name in arrays if not usual or lengths[name] != usual[0][0]]
    if others:
        note(f"these arrays of {source} have another length, and are not used: {show(others)}")
    return {name: array for name, array in arrays.items() if name not in others}


@contextmanager
def _archive(source: str | os.PathLike[str]) -> Iterator[zipfile.ZipFile]:
    path = existing_file(source)
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (zipfile.BadZipFile, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is not a sound NPZ file: {error}") from None


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    arrays = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): member for member in arrays}


def _load(archive: zipfile.ZipFile, names: dict[str, str]) -> dict[str, Any]:
    members = _members(archive)
    sizes = {name: _declared_size(archive, member) for name, member in members.items()}
    if (size := sum(sizes[name] for name in names.values())) > MAX_ARRAY_BYTES:
        raise InputError(f"its arrays take {size:,} bytes; the limit is {MAX_ARRAY_BYTES:,}")
    arrays = {}
    for role, name in names.items():
        if sizes[name] > members[name].file_size:
            raise InputError(f"the array {name!r} is shorter than its header says")
        with archive.open(members[name]) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        arrays[role] = array if array.ndim else array.item()
    return arrays


def _declared_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    formats = np.lib.format
    with archive.open(member) as file:
        is_old = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{member.filename} holds pickled objects, which could run code and are refused; "
            "save plain arrays, and a sparse matrix as data, indices, indptr and shape"
        )
    return abs(math.prod(shape)) * max(dtype.itemsize, 1)


def _names_by_role(stored: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for name in stored:
        if (role := _ROLES.get(name.lower())) and names.setdefault(role, name) != name:
            raise InputError(f"both {names[role]!r} and {name!r} could be the {role}; keep one")
    is_sparse = all(part in names for part in _CSR_PARTS)
    for role in ("rewards",) if is_sparse else ("transitions", "rewards"):
        if role not in names:
            raise InputError(
                f"it holds {show(stored) or 'no arrays'} but no {role}; "
                f"name that array {' or '.join(_NAMES[role])}"
            )
    return names


def _pairs(arrays: dict[str, Any]) -> StateActionRows:
    transitions = arrays.get("transitions")
    if transitions is None:
        if arrays.get("format", "csr") not in ("csr", b"csr"):
            raise InputError("its sparse matrix must be in CSR format")
        *parts, shape = (arrays[part] for part in _CSR_PARTS)
        transitions = csr_array(tuple(parts), shape=tuple(shape))
    indices = (arrays.get("state_indices"), arrays.get("action_indices"))
    labels = (arrays.get("states"), arrays.get("actions"))
    return rows_from_arrays(
        Arrays(transitions, arrays["rewards"], arrays.get("action_axis"), *indices, *labels)
    )
