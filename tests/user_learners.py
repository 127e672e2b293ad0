"""Cheap learners with known curves, and a way to compare what searches of them found."""

import math

import numpy as np

from nearsight.core.results import Trial
from nearsight.search.journal import Journal
from nearsight.search.search import search, search_budget
from nearsight.search.space import Space
from nearsight.search.trials import TrialRunner


def peak(planning_discount, centre=0.8, width=0.12):
    return math.exp(-0.5 * ((planning_discount - centre) / width) ** 2)


def draws(planning_discount, seed):
    """Random numbers that no other candidate shares."""
    return np.random.default_rng([seed, round(planning_discount * 1e9)])


def noisy_peak(planning_discount, seed):
    return 5 * peak(planning_discount) + draws(planning_discount, seed).normal()


def search_with_settings(run, *, noisy, max_trials=None, max_seconds=None, seed=0, **space):
    """Search `run(planning_discount, seed, **settings)`, which `search_discount` cannot."""

    def trial(request, checkpoint):
        at, settings = request.point
        score = run(at, request.seed, **dict(settings))
        return Trial(planning_discount=at, seed=request.seed, status="not_converged", score=score)

    space = Space(**{"discount": 0.99} | space)
    budget = search_budget(space, max_trials, max_seconds, noisy=noisy)
    return search(TrialRunner(trial, budget, Journal()), space, seed, noisy=noisy)


def findings(tuning):
    """Everything in a result but its timing."""
    return {name: value for name, value in vars(tuning).items() if name != "seconds"}
