"""Exact solvers and linear solves for models."""
