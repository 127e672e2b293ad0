"""Building a model from arrays, a function or a simulator.

Every way ends in `assembly`. Arrays begin at `arrays`. A function begins at `state_search`, which
runs `plain_search`, or `compiled_search` if there are many states. A simulator begins at `replays`,
which lists the outcomes of its draws and so makes a function of it.
"""
