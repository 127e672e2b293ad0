"""A policy network and a value network, learned from play alone. Start at `solver`."""
