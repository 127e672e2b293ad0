"""Rollouts of simulators, and models estimated from counts."""
