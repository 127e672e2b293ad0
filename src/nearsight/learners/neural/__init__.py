"""The default learner for a simulator with listed actions: policy iteration with a small network.

It shares a one-step lookahead with the linear learners, in `simulation.lookahead`. That gives it:

- *scenarios*: a few weighted sets of a step's random draws, which stand in for all of them;
- *logs*: arrays in which a row for a state (its `SLOT` is `ORIGIN`) is followed by a row for each
  outcome of an action there. A row has a `CHANCE`, a `REWARD`, whether the episode `GOES_ON`, and
  from column `HEAD` on, the numbers of the state;
- a `Visitor`, which makes such a log for any state and action.

Read the modules here in this order.

- `solver` has the settings, and yields one policy for each iteration.
- `network` is the form of the values, and `kernels` is their arithmetic.
- `learner` is one iteration: play the greedy policy, log its lookaheads, and fit values to them.
- `equations` turns that log into Bellman equations.
- `fitting` lessens their residuals by a Gauss-Newton step.
- `clocks` finds numbers of the state that the network should ignore.
- `table` solves the problem exactly instead, when its states turn out to be few.
- `policy` plays and saves the result.
"""
