"""Solvers that fit state values which are linear in features."""
