"""Solve Markov decision processes and find the planning discount that earns the best return."""
