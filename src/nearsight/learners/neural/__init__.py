"""The default learner for a simulator with listed actions: policy iteration with a small network.

Read its modules in this order.

- `solver` has the settings, and yields one policy for each iteration.
- `learner` is one iteration: play the greedy policy, log its lookaheads, and fit values to them.
- `equations` turns that log into Bellman equations.
- `fitting` lessens their residuals by a Gauss-Newton step.
- `network` is the form of the values, and `kernels` their arithmetic.
- `clocks` finds numbers of the state that the network should ignore.
- `table` solves the problem exactly instead, when its states turn out to be few.
- `policy` plays and saves the result.

The lookahead itself is shared with the linear learners, in `simulation.lookahead`.
"""
