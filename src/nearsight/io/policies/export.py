"""Writing a policy as Python or SQL that runs without nearsight."""

import json
import keyword
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nearsight.core.actions import ArrayActions, Box
from nearsight.core.aliases import Label
from nearsight.core.errors import InputError
from nearsight.core.files import written_atomically
from nearsight.core.notes import note
from nearsight.core.policy import Policy, TabularPolicy, as_policy
from nearsight.core.records import labels_to_json, tuple_from_json
from nearsight.core.results import Solution
from nearsight.core.schedule import ScheduledPolicy
from nearsight.core.simulator import Simulator, action_labels, has_listed_actions, is_masked
from nearsight.learners.actor_critic.controls import controls_of
from nearsight.learners.actor_critic.network import layers
from nearsight.learners.actor_critic.policy import ActorPolicy, has_limits
from nearsight.learners.actor_critic.scaling import FARTHEST
from nearsight.learners.trees.policy import UNCHECKED, TreePolicy, is_bare
from nearsight.learners.trees.tree import Amount, Inputs, Wording, cell_names, cells_of

SIMPLIFY_FIRST = "turn it into a tree with simplify, and export that"
_TAKEN = re.compile(r"_.*|part_\d+|min|max|math|step|NAMES")
_PYTHON = '''"""A policy from nearsight. Call action(state); with a horizon, pass the step too."""

import dataclasses
import enum
import math

NAMES = {names!r}


def _cells(state):
    """Return the numbers and labels in a state, as one flat tuple."""
    if hasattr(state, "tolist"):
        state = state.tolist()
    if dataclasses.is_dataclass(state):
        state = [getattr(state, field.name) for field in dataclasses.fields(state)]
    if isinstance(state, dict):
        keys = NAMES if state.keys() == set(NAMES) else sorted(state, key=str)
        state = [state[key] for key in keys]
    if isinstance(state, (tuple, list)):
        return tuple(cell for part in state for cell in _cells(part))
    if isinstance(state, enum.Enum) and not isinstance(state, int):
        return (list(type(state)).index(state),)
    return (frozenset(state) if isinstance(state, set) else state,)


{body}
'''
_TABLE = """def action(state, step=0):
    return next(chosen for since, chosen in reversed(TABLE[_cells(state)]) if since <= step)


# For each state, the action from each step on.
TABLE = {{
{rows}
}}"""
_ACTOR = """def _layer(inputs, weights):
    inputs = [*inputs, 1.0]
    return [math.fsum(x * w for x, w in zip(inputs, unit)) for unit in weights]


def _tanh(x):
    x = min(max(x, -4.97), 4.97)
    s = x * x
    return x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)))


def action(state, step=0, mask=None):
    \"\"\"`mask` has a flag for each option, which is false if that may not be chosen.\"\"\"
    numbers = [*_cells(state), min(step, LAST_STEP)]
    if len(numbers) != len(SCALING):
        raise ValueError(f"a state must hold {{len(SCALING) - 1}} numbers, got {{state!r}}")
    inputs = [min(max((x - c) * f, -FARTHEST), FARTHEST) for x, (c, f) in zip(numbers, SCALING)]
    for at, lowest, count in CATEGORIES:
        inputs += [value <= numbers[at] - lowest < value + 1 for value in range(count)]
    for x, (c, f), knots in zip(numbers[-len(KNOTS) :], SCALING[-len(KNOTS) :], KNOTS):
        passed = [((x if f else c) - a) / (b - a) for a, b in zip(knots, knots[1:])]
        passed = [1, *(min(max(share, 0), 1) for share in passed), 0]
        inputs += [a - b for a, b in zip(passed, passed[1:])]
    hidden = map(_tanh, _layer(map(_tanh, _layer(inputs, FIRST)), SECOND))
    outputs = [a + b for a, b in zip(_layer(hidden, OUTPUT), _layer(inputs, DIRECT))]
    parts, start = [], 0
    for count in OPTIONS:
        allowed = [at for at in range(count) if mask is None or mask[start + at]] or [0]
        parts.append(max(allowed, key=lambda at: outputs[start + at]))
        start += count
    for output, (centre, spread, low, high, is_whole) in zip(outputs[start:], QUANTITIES):
        value = min(max(centre + spread * output, low), high)
        parts.append(round(value) if is_whole else value)
    return {action}


{constants}"""


def export_policy(policy: Any, path: str | os.PathLike[str]) -> None:
    """Write a policy as code that runs without nearsight.

    Parameters
    ----------
    policy
        A tree from `simplify`, a table, an actor, or a result that holds one of those.
    path
        A ``.py`` file defines ``action(state)``, and needs only the standard library. A ``.sql``
        file is one expression over columns that are named as the state's components. An actor
        can be written only as Python.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".py", ".sql"):
        raise InputError(f"cannot export to {path}; give a name that ends in .py or .sql")
    policy = as_policy(policy.policy if isinstance(policy, Solution) else policy)  # type: ignore[attr-defined]
    text = _as_sql(policy) if suffix == ".sql" else _as_python(policy)
    with written_atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def _as_python(policy: Policy) -> str:
    if isinstance(policy, ActorPolicy):
        return _PYTHON.format(names=(), body=_actor_code(policy))
    if isinstance(policy, TabularPolicy):
        names, table = _table(policy)
        rows = (
            f"    {_plain(cells)!r}: {_plain(tuple(steps))!r}," for cells, steps in table.items()
        )
        return _PYTHON.format(names=names, body=_TABLE.format(rows="\n".join(rows)))
    tree = _checked_tree(policy)
    words, size = _PythonWording(tree.inputs, tree.simulator), len(tree.inputs.names)
    cells = (
        f"(*_cells(state), *[None] * {size})[:{size}]" if tree.inputs.groups else "_cells(state)"
    )
    lines = ["def action(state, step=0):", f"{_tuple_text(words.names[:-1])} = {cells}"]
    for condition, action in tree.rules(words):
        lines += [f"if {condition}:", f"    return {action}"] if condition else [f"return {action}"]
    return _PYTHON.format(names=tree.inputs.names, body="\n    ".join(lines))


def _as_sql(policy: Policy) -> str:
    if isinstance(policy, TabularPolicy):
        names, table = _table(policy)
        words, rules = _SqlWording(Inputs(names)), []
        for cells, steps in table.items():
            padded = (*cells, *[None] * (len(names) - len(cells)))
            tests = [
                words.among(name, [cell]) for name, cell in zip(words.names, padded, strict=False)
            ]
            for since, action in reversed(steps):
                condition = " AND ".join(tests + [f"{words.clock} >= {since}"] * (since > 0))
                rules.append((condition, words.literal(action)))
    else:
        tree = _checked_tree(policy)
        if isinstance(actions := tree.simulator.actions, ArrayActions) and actions.options.size:
            raise InputError("an action that is an array of choices has no form in SQL; use .py")
        words = _SqlWording(tree.inputs)
        rules = tree.rules(words)
    lines = [f"WHEN {test} THEN {action}" if test else f"ELSE {action}" for test, action in rules]
    return "\n  ".join(["CASE", *lines]) + "\nEND\n" if rules[0][0] else f"{rules[0][1]}\n"


def _checked_tree(policy: Policy) -> TreePolicy:
    if not isinstance(policy, TreePolicy):
        raise InputError(
            "only a tree or a table can be exported, or a policy network as Python. This policy "
            f"looks ahead with its simulator, or needs other code to act; {SIMPLIFY_FIRST}"
        )
    if policy.is_overruled:
        raise InputError(
            "this tree sometimes chooses a forbidden action, which only its problem can correct; "
            "simplify again with more leaves, or export a table"
        )
    if has_limits(policy.simulator):
        note(UNCHECKED)
    return policy


def _table(policy: TabularPolicy) -> tuple[tuple[str, ...], dict[Any, list[tuple[int, Label]]]]:
    """Return the names of the cells, and for each state its action from each step on."""
    table = {cells_of(state): [(0, action)] for state, action in policy.items()}
    if not 0 < len(table) == len(policy):
        raise InputError("the table is empty, or two of its states hold the same values")
    if isinstance(policy, ScheduledPolicy):
        for step, states, choices in policy.schedule.changes():
            changes = policy.states[states].tolist(), policy.action_labels[choices].tolist()
            for state, action in zip(*changes, strict=True):
                table[cells_of(state)].append((step, action))
    return cell_names(list(policy), policy.layout.components), table


def _actor_code(policy: ActorPolicy) -> str:
    (scaling, network, head, last_step), simulator = policy.actor, policy.simulator
    if has_limits(simulator) and not is_masked(simulator):
        raise InputError(f"this actor asks its simulator what is allowed; {SIMPLIFY_FIRST}")
    controls = controls_of(simulator, head.options)
    ends = np.nan_to_num(controls.ends(controls.limits[None]))
    constants = {
        "LAST_STEP": last_step,
        "FARTHEST": FARTHEST,
        "SCALING": np.column_stack(scaling[:2]),
        "CATEGORIES": scaling.categories,
        "KNOTS": scaling.knots,
        "OPTIONS": head.options,
        "QUANTITIES": np.column_stack([head.centre, head.spread, *ends, controls.is_whole]),
        **{
            name: matrix.T.astype(str).astype(float)
            for name, matrix in zip(
                ("FIRST", "SECOND", "OUTPUT", "DIRECT"), layers(network), strict=True
            )
        },
    }
    lines = [f"{name} = {np.asarray(value).tolist()!r}" for name, value in constants.items()]
    parts = [f"parts[{at}]" for at in range(head.components)]
    if isinstance(simulator.actions, Box) and len(head.options):
        levels = (np.full(head.components, float(at)) for at in range(head.options.max()))
        rows = [np.ravel(controls.decode(None, ends, 0, level)).tolist() for level in levels]
        lines.append(f"LEVELS = {rows!r}")
        parts = [f"LEVELS[{part}][{at}]" for at, part in enumerate(parts)]
    action = parts[0] if is_bare(simulator) else _vector_code(simulator, parts)
    if has_listed_actions(simulator):
        lines.append(f"ACTIONS = {_plain(tuple(action_labels(simulator)))!r}")
        action = "ACTIONS[parts[0]]"
    return _ACTOR.format(action=action, constants="\n".join(lines))


def _plain(label: Label) -> Label:
    """Return an equal label of built-in types, whose `repr` is therefore safe as code."""
    text = json.dumps(labels_to_json([label]))
    return tuple_from_json(json.loads(text))[0]


def _tuple_text(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _vector_code(simulator: Simulator, parts: Sequence[str]) -> str:
    """Give an action's numbers its form, with lists in the place of arrays."""
    if not isinstance(actions := simulator.actions, ArrayActions):
        return _tuple_text(parts)
    return actions.written(parts, lambda key: repr(_plain(key)))


class _PythonWording(Wording):
    total = None

    def __init__(self, inputs: Inputs, simulator: Simulator) -> None:
        self._names, self._simulator = inputs.names, simulator
        super().__init__(inputs)
        self.names[-1] = "step"

    def name(self, name: str) -> str:
        is_free = not (keyword.iskeyword(name) or _TAKEN.fullmatch(name))
        is_plain = name.isascii() and name.isidentifier()
        return name if is_plain and is_free else f"part_{self._names.index(name)}"

    def literal(self, label: Label) -> str:
        return repr(_plain(label))

    def among(self, name: str, labels: Sequence[Label]) -> str:
        return f"{name} in {self.literal(tuple(labels))}"

    def clipped(self, value: str, amount: Amount) -> str:
        low, high, stride = map(self.number, amount[2:])
        value = f"math.floor(({value}) / {stride}) * {stride}" if amount.stride else value
        return f"min(max({value}, {low}), {high})"

    def vector(self, parts: Sequence[str]) -> str:
        return _vector_code(self._simulator, parts)


class _SqlWording(Wording):
    conjunction, total = " AND ", None

    def name(self, name: str) -> str:
        return name if re.fullmatch(r"state(_[0-9]+)*", name) else _quoted(name, '"')

    def literal(self, label: Label) -> str:
        label = _plain(label)
        if label is None or isinstance(label, int | float):
            return "NULL" if label is None else repr(label).upper()
        return _quoted(str(label), "'")

    def among(self, name: str, labels: Sequence[Label]) -> str:
        values = [self.literal(label) for label in labels if label is not None]
        test = f"{name} = {values[0]}" if len(values) == 1 else f"{name} IN ({', '.join(values)})"
        if len(values) == len(labels):
            return test
        return f"({test} OR {name} IS NULL)" if values else f"{name} IS NULL"

    def clipped(self, value: str, amount: Amount) -> str:
        low, high, stride = map(self.number, amount[2:])
        value = (
            f"CAST(FLOOR(({value}) / {stride}.0) AS INTEGER) * {stride}" if amount.stride else value
        )
        ends = f"WHEN {value} < {low} THEN {low} WHEN {value} > {high} THEN {high}"
        return f"CASE {ends} ELSE {value} END"

    def vector(self, parts: Sequence[str]) -> str:
        joined = " || ', ' || ".join(f"({part})" for part in parts)
        return f"'(' || {joined} || ')'" if len(parts) > 1 else parts[0]


def _quoted(text: str, mark: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"SQL cannot hold the text {text!r:.80}; export to a .py file")
    return mark + text.replace(mark, mark * 2) + mark
