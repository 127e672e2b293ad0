"""Solvers run on their own, with no choice among iterates and no score."""

from functools import partial

from nearsight.core.solver import Run
from nearsight.learners.driver import trained
from nearsight.tasks.registry import new_task


def run_at(discount, planning_discount=None, **others):
    planning = discount if planning_discount is None else planning_discount
    return Run.planned(discount=discount, planning_discount=planning, **others)


def task_of(problem, run):
    return new_task(problem, run.objective)


def fit_by(solver, problem, run):
    return trained(partial(task_of(problem, run).iterations, solver), run)


def check(solver, problem):
    task_of(problem, run_at(0.5)).iterations(solver, run_at(0.5))
