"""Each tool's ways of solving a model, by objective.

A peer is a function of (model, objective) that returns its methods by name. A method takes a number
of threads, readies a run and returns it; only that run is timed. It returns the values, or a
function that fetches them.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

import nearsight as ns

TOLERANCE = 1e-6
STEPS = 200
# A model with this share of all possible transitions is also given to QuantEcon as dense arrays.
_DENSE = 0.2


def nearsight(model, objective):
    settings = {
        "discounted": {},
        "total": {"discount": 1},
        "average": {"average": True},
        "horizon": {"horizon": STEPS, "discount": 1},
    }[objective]
    return lambda threads: lambda: ns.solve(model, jobs=threads, **settings).values


def quantecon(model, objective):
    from quantecon.markov import DiscreteDP

    moves, pairs = model.transitions, (model.row_states, model.row_actions)
    forms = {"": moves}
    if moves.nnz >= _DENSE * np.prod(moves.shape):
        forms = {"dense ": moves.toarray()} | forms
    problems = {
        form: DiscreteDP(model.rewards, forms[form], model.discount, *pairs) for form in forms
    }
    return {
        form + name: method
        for form, problem in problems.items()
        for name, method in _quantecon_methods(problem, objective).items()
    }


def _quantecon_methods(problem, objective):
    from quantecon.markov import backward_induction

    if objective == "horizon":
        problem.beta = 1.0
        return {"backward": lambda _: lambda: backward_induction(problem, STEPS)[0][0]}

    def method(name, sweeps=20, start=None):
        settings = {"epsilon": TOLERANCE, "max_iter": 10**6, "k": sweeps, "v_init": start}
        return lambda _: lambda: problem.solve(name, **settings).v

    # With k = 0 this is value iteration, with a better test for stopping than `vi` has.
    zeros = np.zeros(problem.num_states)
    methods = {f"mpi {k} from 0": method("mpi", k, zeros) for k in (20, 80, 5, 0)}
    return methods | {"mpi 20": method("mpi"), "pi": method("pi")}


def mdpsolver(model, objective):
    import mdpsolver

    def nested(flat):
        flat, width = flat.tolist(), len(model.actions)
        rows = [flat[start:stop] for start, stop in pairwise(model.transitions.indptr.tolist())]
        return [rows[first : first + width] for first in range(0, len(rows), width)]

    tables = {
        "rewards": model.rewards.reshape(model.n_states, -1).tolist(),
        "tranMatProbs": nested(model.transitions.data),
        "tranMatColumns": nested(model.transitions.indices),
    }

    def method(algorithm):
        def prepare(threads):
            # A solved model would start its next run from the answer.
            problem = mdpsolver.model()
            problem.mdp(discount=0.5, **tables)  # An average ignores it.

            def solve():
                problem.solve(algorithm, TOLERANCE, criterion=objective, parallel=threads > 1)
                return problem.getValueVector()

            return solve

        return prepare

    return {f"mdpsolver {algorithm}": method(algorithm) for algorithm in ("mpi", "vi", "pi")}


def storm(model, objective):
    import stormpy
    from stormpy import environments

    def method(problem, question, environment, sign=1):
        (formula,) = stormpy.parse_properties(question)

        def solve():
            found = stormpy.model_checking(problem, formula, environment=environment)
            return lambda: sign * np.array(found.get_value_vector()[: model.n_states])

        return lambda _: solve

    if objective == "average":
        problem = _storm_model(model.transitions, model.first_row, model.rewards)
        modes = {"storm": stormpy.Environment(), "storm sound": environments.sound()}
        return {name: method(problem, "Rmax=? [LRA]", mode) for name, mode in modes.items()}
    sign, best = (-1, "min") if model.rewards.max() <= 0 else (1, "max")
    problem = _storm_with_ends(model, sign * model.rewards)
    questions = {"reward": f'R{best}=? [F "won" | "lost"]', "total": f"R{best}=? [C]"}
    return {
        f"storm {name}": method(problem, question, environments.sound(), sign)
        for name, question in ({"chance": f'P{best}=? [F "won"]'} | questions).items()
    }


def _storm_with_ends(model, rewards):
    """Send each ending to a state `won` or `lost`, so that rewards may be read as probabilities."""
    n_states, ends = model.n_states, np.flatnonzero(model.terminal)
    moves = model.transitions @ diags_array(1.0 * ~model.terminal)
    ending = model.endings + model.transitions @ model.terminal
    won = np.clip(rewards, 0, ending)
    lost = np.where(ending - won > 1e-14, ending - won, 0.0)
    rests = np.append(np.ones(len(ends), int), [0, 1]) + n_states
    moves = vstack(
        [hstack([moves, csr_array(np.c_[won, lost])]), eye_array(n_states + 2).tocsr()[rests]]
    )
    owners = np.concatenate([model.row_states, ends, [n_states, n_states + 1]])
    order = np.argsort(owners, kind="stable")
    first_row = np.searchsorted(owners[order], np.arange(n_states + 3))
    rewards = np.append(rewards, np.zeros(len(rests)))[order]
    return _storm_model(moves.tocsr()[order], first_row, rewards, won=n_states, lost=n_states + 1)


def _storm_model(moves, first_row, rewards, **named_states):
    from stormpy import datastructures, models

    moves = moves.sorted_indices().tocoo()
    moves.eliminate_zeros()
    builder = datastructures.SparseMatrixBuilder[float](*moves.shape, moves.nnz, True, True)
    builder.add_next_values(moves.row, moves.col, moves.data, first_row[:-1].tolist())
    labels = models.StateLabeling(moves.shape[1])
    for name, state in {"init": 0, **named_states}.items():
        labels.add_label(name)
        labels.add_label_to_state(name, state)
    paid = models.SparseRewardModel[float](None, rewards.tolist())
    parts = models.SparseModelComponents[float](builder.build(), labels, {"": paid})
    return models.SparseMdp[float](parts)


PEERS = {
    "discounted": (quantecon,),
    "total": (storm,),
    "average": (storm, mdpsolver),
    "horizon": (quantecon,),
}
