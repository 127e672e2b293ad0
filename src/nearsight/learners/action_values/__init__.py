"""LSPI and fitted Q-iteration, which fit a value to each action and need no lookahead."""
