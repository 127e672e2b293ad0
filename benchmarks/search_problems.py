"""Real learners, run in advance on many seeds so that searches can be repeated cheaply."""

import numpy as np
from search_curves import Task

import nearsight as ns

TETRIS_DISCOUNTS = np.r_[0, 0.3, 0.5, 0.6, np.linspace(0.68, 0.96, 8), 0.98, 1]


def tabulated(planning_discounts, scores, paired):
    """Replay `scores[seed, planning discount]`, in standard deviations of a run.

    Between two columns a run is drawn from either, and the truth is interpolated. If runs on one
    seed are not alike (`paired`), each candidate draws its own row, as it would run its own way.
    Half the seeds are replayed and the rest stand for the truth. Judging on the replayed ones
    would reward finding the table's own flukes.
    """
    scores = scores / np.sqrt(scores.var(axis=0).mean())
    replayed, held_out = np.split(scores, 2)
    columns = np.arange(len(planning_discounts))

    def run(planning_discount, seed):
        rng = np.random.default_rng([seed, 0 if paired else round(planning_discount * 1e9)])
        column = np.interp(planning_discount, planning_discounts, columns) + rng.random()
        return rng.choice(replayed)[int(column)]

    def truth(at):
        return np.interp(at, planning_discounts, held_out.mean(axis=0))

    return Task(run, truth, float(planning_discounts[-1]))


def small_tetris(pool, seeds=400):
    """Run fitted value iteration on a board 10 high. Return the arguments of `tabulated`."""
    scores = list(pool.map(_tetris_scores, range(1000, 1000 + seeds)))
    return TETRIS_DISCOUNTS, np.array(scores), False


def _tetris_scores(seed):
    game, solver = ns.domains.tetris(height=10), ns.FittedValueIteration(iterations=12, steps=8000)
    options = {"solver": solver, "eval_episodes": 30, "rng": seed, "jobs": 1}
    scores = [ns.solve(game, planning_discount=at, **options).score for at in TETRIS_DISCOUNTS]
    return [score.mean if score else 0.0 for score in scores]


def sampled_garnet(rng, *, states=20, actions=4, successors=5, samples=3, seeds=600):
    """Plan in a model estimated from a few samples of each pair, and score in the true one.

    Return the arguments of `tabulated`.
    """
    moves = np.zeros((states, actions, states))
    for row in moves.reshape(-1, states):
        row[rng.choice(states, successors, replace=False)] = rng.dirichlet(np.ones(successors))
    rewards = rng.random((states, actions))
    estimates = rng.multinomial(samples, moves, size=(seeds, states, actions)) / samples
    truths = np.broadcast_to(moves, estimates.shape)
    planning_discounts = np.r_[np.arange(0, 0.9, 0.03), np.arange(0.9, 0.995, 0.01)].round(2)
    policies, scores = np.tile(rewards.argmax(axis=1), (seeds, 1)), []
    for planning_discount in planning_discounts:
        policies = _policy_iteration(estimates, rewards, policies, planning_discount)
        scores.append(_values(truths, rewards, policies, planning_discounts[-1]).mean(axis=1))
    return planning_discounts, np.transpose(scores), True


def _policy_iteration(models, rewards, policies, discount):
    for _ in range(100):
        values = _values(models, rewards, policies, discount)
        improved = (rewards + discount * np.einsum("msat,mt->msa", models, values)).argmax(axis=2)
        if (improved == policies).all():
            break
        policies = improved
    return policies


def _values(models, rewards, policies, discount):
    states = np.arange(len(rewards))
    moves = models[np.arange(len(models))[:, None], states, policies]
    system = np.eye(len(states)) - discount * moves
    return np.linalg.solve(system, rewards[states, policies][..., None])[..., 0]
