"""Cheap learners with known curves, and a way to compare what searches of them found."""

import math

import numpy as np

from nearsight.search.search import Outcome


def peak(planning_discount, centre=0.8, width=0.12):
    return math.exp(-0.5 * ((planning_discount - centre) / width) ** 2)


def draws(planning_discount, seed):
    """Random numbers that no other candidate shares."""
    return np.random.default_rng([seed, round(planning_discount * 1e9)])


def noisy_peak(planning_discount, seed):
    return 5 * peak(planning_discount) + draws(planning_discount, seed).normal()


def as_trial(curve):
    """Turn `curve(planning_discount, **settings)` into a trial without noise."""
    return lambda at, settings, seed: Outcome("converged", curve(at, **settings))


def findings(tuning):
    """Everything in a result but its timing."""
    return {name: value for name, value in vars(tuning).items() if name != "seconds"}
