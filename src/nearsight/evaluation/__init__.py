"""Scoring a policy on each kind of problem."""
