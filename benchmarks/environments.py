"""Public environments at discount 1, with default settings, scored in their authors' own code.

    python benchmarks/environments.py --seconds 60 --seeds 5
    python benchmarks/environments.py CartPole-v1 --peer

A name is a Gymnasium ID, `module:ID` or `module:Class`. For the last of the default names, put a
clone of github.com/r2barati/or-gym-inventory on the PYTHONPATH. `--peer` gives Stable-Baselines3's
PPO the same time with each of several vector settings. `--tune` searches for the planning discount.
"""

import argparse
import time
import warnings
from functools import partial
from importlib import import_module
from itertools import count
from pkgutil import resolve_name

import gymnasium
import numpy as np

import nearsight as ns

NAMES = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0"),
    *("or_gymnasium:BinPacking-v0", "or_gymnasium:Knapsack-v3"),
    "inventory_management:InvManagementLostSalesEnv",
]
# Copies of the environment, whether each has a process, the steps of each in a batch, and the
# minibatch. The first are the library's defaults for a batch and a minibatch.
PEER_SETTINGS = [
    (8, False, 256, 64),
    (32, False, 64, 512),
    (64, False, 64, 1024),
    (2, True, 1024, 512),
]


def make(name):
    return gymnasium.make(name) if "-v" in name else resolve_name(name)()


def episodes(env, rule, steps, seed):
    """Play as a user would, and yield each episode's (observation, action, reward) triples."""
    for number in count():
        observation, played = env.reset(seed=1_000_000 * (seed + 1) + number)[0], []
        for step in count():
            action = rule(observation, step)
            reached, reward, terminated, truncated, _ = env.step(action)
            played.append((observation, action, reward))
            observation = reached
            if terminated or truncated:
                break
        yield played
        if (steps := steps - len(played)) <= 0:
            return


def mean_return(played):
    return np.mean([sum(reward for *_, reward in episode) for episode in played])


def share_of_best_knapsack(env, played):
    """Solve the online knapsack exactly, and add up what each decision loses."""
    core = env.unwrapped
    after = np.arange(core.max_weight + 1)[:, None] + core.item_weights
    values, worths = np.zeros(core.max_weight + 1), []
    for _ in range(core.step_limit):
        fitted = core.item_values + values[after.clip(max=core.max_weight)]
        taken = np.where(after <= core.max_weight, fitted, 0.0)
        worths.insert(0, np.stack(np.broadcast_arrays(values[:, None], taken), axis=-1))
        values = worths[0].max(axis=-1) @ core.item_probs
    loss = 0.0
    for episode in played:
        for worth, (observation, action, _) in zip(worths, episode, strict=False):
            weight, item = observation["state"][:2]
            loss += worth[weight, item].max() - worth[weight, item, action]
    return 1 - loss / len(played) / values[0]


def base_stock(env):
    """Each stage orders up to the mean demand of its lead time and one more period."""
    core = env.unwrapped

    def rule(observation, step):
        leads = core.lead_time
        coming = [
            core.action_log[max(step - lead, 0) : step, at].sum() for at, lead in enumerate(leads)
        ]
        orders = (leads + 1) * core.dist_param["mu"] - observation[: len(leads)] - coming
        return orders.clip(0, env.action_space.high).astype(env.action_space.dtype)

    return rule


def learned(name, seed, options):
    env, settings = (
        make(name),
        {"discount": 1, "max_seconds": options.seconds, "rng": seed},
    )
    if options.tune:
        found = ns.tune(env, **settings)
    else:
        found = ns.solve(env, planning_discount=options.planning_discount, **settings)
    played = list(episodes(env, found.policy.action, options.steps, seed))
    score, remark = mean_return(played), ""
    if name.endswith("Knapsack-v3"):
        score, remark = 100 * share_of_best_knapsack(env, played), "% of the optimum"
    if "InvManagement" in name:
        remark = f", base stock {mean_return(episodes(env, base_stock(env), 3000, seed)):.4g}"
    if options.tune:
        remark += f", {found.verdict} at {found.planning_discount:g}"
    print(
        f"  seed {seed}: {score:.5g}{remark}; reported {found.score.mean:.5g}, random "
        f"{found.random_play.mean:.4g}; {found.steps:,} steps in {found.seconds:.1f} s",
        flush=True,
    )
    return score


def learning_rate(name, seconds):
    """Return the steps learned from in a second, leaving out those that choose and score."""
    solver, began, times = ns.ActorCritic(), time.monotonic(), {}

    def progress(stage, share):
        times[stage] = time.monotonic() - began

    env = make(name)
    found = ns.solve(
        env, discount=1, solver=solver, max_seconds=seconds, iterate="last", progress=progress
    )
    steps = found.steps - found.score.steps
    return steps / times["learning"], found.policy.action


def peer(name, seconds, copies, has_processes, length, minibatch):
    """Return PPO's steps a second, and its rule. Observations and rewards are normalised."""
    library = import_module("stable_baselines3")
    vectors = import_module("stable_baselines3.common.vec_env")
    import_module("torch").set_num_threads(1)  # Its networks are too small to gain from more.
    kind = vectors.SubprocVecEnv if has_processes else vectors.DummyVecEnv
    envs = vectors.VecNormalize(kind([partial(make, name)] * copies))
    model = library.PPO("MlpPolicy", envs, n_steps=length, batch_size=minibatch, seed=0)
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        model.learn(copies * length, reset_num_timesteps=False)
    rate = model.num_timesteps / (time.monotonic() - began)
    envs.close()
    return rate, lambda seen, step: model.predict(envs.normalize_obs(seen), deterministic=True)[0]


def race(name, options):
    sides = {"nearsight": partial(learning_rate, name, options.seconds)}
    sides |= {f"PPO {own}": partial(peer, name, options.seconds, *own) for own in PEER_SETTINGS}
    rates = []
    for side, train in sides.items():
        rate, rule = train()
        score = mean_return(episodes(make(name), rule, options.steps, 0))
        print(f"  {side}: {rate:,.0f} steps a second, return {score:.5g}", flush=True)
        rates.append(rate)
    print(f"  {rates[0] / max(rates[1:]):.1f} times the peer's fastest")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=20_000, help="to score on")
    parser.add_argument("--planning-discount", type=float)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # The first use compiles, and later ones find the machine code on disk.
    ns.solve(
        gymnasium.make("CartPole-v1"),
        discount=1,
        solver=ns.ActorCritic(iterations=1),
        eval_steps=100,
    )
    for name in options.names:
        print(name)
        if options.peer:
            race(name, options)
        else:
            seeds = range(options.first_seed, options.first_seed + options.seeds)
            print(f"  mean {np.mean([learned(name, seed, options) for seed in seeds]):.5g}")
