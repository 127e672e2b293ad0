"""Find the planning discount at which LSPI balances Gymnasium's CartPole longest.

Run `python examples/cartpole.py`, which takes a few minutes. The command
`nearsight tune gym:CartPole-v1 --discount 1 --eval-steps 5000` does the same.
"""

import gymnasium

import nearsight as ns


def main(**budget):
    cartpole = gymnasium.make("CartPole-v1")
    # Every step upright pays 1, so the return at discount 1 is the length of the episode.
    solver = ns.LSPI(ns.Polynomial(2))
    found = ns.tune(cartpole, discount=1, solver=solver, eval_steps=5000, rng=0, **budget)
    score = ns.evaluate(cartpole, found.policy, discount=1, episodes=20, rng=1)
    print(f"Verdict: {found.verdict}. Plan at {found.planning_discount}.")
    print(f"The pole stays up for {score.mean:.0f} steps of 500.")
    return score


if __name__ == "__main__":
    main()
