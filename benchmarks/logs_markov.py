"""How often a clean log gets a question, and how often a faulty one does.

Run `python benchmarks/logs_markov.py [LOGS] [FIRST_SEED]`. Each clean log comes from its own random
process, which is Markov in the recorded state, though whoever acts may learn or have habits.
"""

import logging
import sys
from collections import Counter

import numpy as np
import polars as pl
from logs_problems import draw

import nearsight as ns
from nearsight.core.notes import collected_notes
from nearsight.core.objectives import Objective
from nearsight.logs.markov import check_markov

FORMS = (
    "transitions",
    "panel",
    "closing rows",
    "one run",
    "step in state",
    "own states",
    "vectors",
)
FAULTS = ("late rewards", "time limit", "drift", "switching cost")


def play(rng, form, fault=None):
    """Return the rows of a random process, with each episode's period and step."""
    n_states, n_actions = rng.choice([1, 2, 3, 5, 10, 30, 200]), rng.choice([2, 2, 3, 5])
    size, length = int(10 ** rng.uniform(2.7 if fault else 1.5, 4.3)), rng.choice([3, 5, 12, 50])
    if fault:
        n_states = min(n_states, 30)
    pairs = (n_states, n_actions)
    moves = rng.dirichlet(np.full(n_states, rng.choice([0.05, 1])), pairs)
    moves += rng.choice([0, 0, 10]) * np.eye(n_states)[:, None]
    ending = rng.choice([0, 0.03, 0.3]) * rng.random(pairs)
    means, changes = rng.normal(size=(2, *pairs))
    noises = {
        "none": lambda n: np.zeros(n),
        "normal": lambda n: rng.normal(size=n),
        "heavy": lambda n: rng.standard_t(2, n),
        "rare": lambda n: 30.0 * (rng.random(n) < 0.02),
    }
    noise, paid = noises[rng.choice(list(noises))], rng.random(n_states) < rng.choice([0.1, 1])
    usual, later = rng.dirichlet(np.full(n_actions, rng.choice([0.5, 5])), (2, n_states))
    habit, learns = rng.choice([0, 0.8]), rng.random() < 0.5
    count = max(size // length, 2)
    if form == "one run":
        count, length, ending = 1, min(size, 1500), 0 * ending
    who, entries = np.arange(count), rng.integers(rng.choice([1, length]), size=count)
    states, parts = rng.integers(rng.choice([1, n_states]), size=count), []
    before, earned = rng.integers(n_actions, size=count), np.zeros(count)
    for step in range(length):
        chosen = draw((later if learns and 2 * step > length else usual)[states], rng)
        actions = np.where(rng.random(len(who)) < habit, before, chosen)
        reached, ends = (
            draw(moves[states, actions], rng),
            rng.random(len(who)) < ending[states, actions],
        )
        rewards = (means[states, actions] + noise(len(who))) * (paid[reached] | bool(fault))
        periods = entries[who] + step
        if fault == "drift":
            rewards += 2 * changes[states, actions] * (2 * periods >= length)
        elif fault == "switching cost":
            rewards -= 2.0 * (actions != before)
        elif fault == "time limit":
            ends |= step == length - 1
        columns = {
            "episode": who,
            "period": periods,
            "age": step,
            "state": states,
            "action": actions,
        }
        shown = earned if fault == "late rewards" else rewards
        parts.append(
            pl.DataFrame(columns | {"reward": shown, "next_state": reached, "terminated": ends})
        )
        who, states, before, earned = who[~ends], reached[~ends], actions[~ends], rewards[~ends]
        if not len(who):
            break
    return pl.concat(parts), length


def recorded(rng, form, fault=None):
    """Return a table in one of the forms that people keep, and the settings that it needs."""
    table, length = play(rng, form, fault)
    if form == "step in state":
        ends = pl.col("terminated") | (pl.col("age") == length - 1)
        table = table.with_columns(
            state=pl.col("state") * 100 + pl.col("age"),
            next_state=pl.col("next_state") * 100 + pl.col("age") + 1,
            terminated=ends,
        )
    elif form == "own states":
        table = table.with_columns(pl.col("state", "next_state") + 1000 * pl.col("episode"))
    elif form == "vectors":
        places = rng.normal(size=(200, 3))
        table = table.with_columns(
            pl.Series(name, places[table[name]]) for name in ("state", "next_state")
        )
    elif form == "closing rows":
        last = table.group_by("episode").last()
        closing = last.select(
            "episode", "terminated", period=pl.col("period") + 1, state="next_state"
        )
        table = pl.concat([table.with_columns(terminated=False), closing], how="diagonal_relaxed")
    if form in ("panel", "closing rows"):
        return table.drop("age", "next_state"), {"early_exit": "truncated"}
    return table.drop("age").sort("episode", "period"), {}


def outcome(table, settings):
    """Return "question", "note" or "nothing"."""
    with collected_notes() as notes:
        try:
            check_markov(ns.read_log(table, **settings), Objective(discount=0.95))
        except ns.InputError:
            return "question"
    doubts = ("do not explain", "record a reset")
    return "note" if any(doubt in note for doubt in doubts for note in notes) else "nothing"


def main(n_logs=700, first_seed=0):
    logging.disable(logging.WARNING)
    print("| Logs | Number | Questions | Notes |\n|---|---|---|---|")
    cases = [(form, None) for form in FORMS] + [("transitions", fault) for fault in FAULTS]
    for index, (form, fault) in enumerate(cases):
        form = "panel" if fault == "late rewards" else form
        seeds = range(first_seed, first_seed + n_logs // len(FORMS) // (2 if fault else 1))
        found = Counter(
            outcome(*recorded(np.random.default_rng([index, seed]), form, fault)) for seed in seeds
        )
        name = f"Faulty: {fault}" if fault else f"Clean: {form}"
        print(f"| {name} | {len(seeds)} | {found['question']} | {found['note']} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
