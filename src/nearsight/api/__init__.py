"""Solve, evaluate and tune: where a solver, a scorer and the search are joined."""
