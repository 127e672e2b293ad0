import multiprocessing
import os
import signal
import socket
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import cloudpickle
import pytest
import user_learners as learners
from user_learners import draws, findings, noisy_peak

from nearsight import search_discount
from nearsight.core.errors import InputError, SolverError
from nearsight.search.trials import dask_executor

# Workers cannot import the tests' helpers.
cloudpickle.register_pickle_by_value(learners)


def find(run=noisy_peak, **options):
    return findings(search_discount(run, discount=0.99, max_trials=24, rng=5, **options))


def test_the_order_in_which_trials_finish_does_not_matter():
    def dawdling(at, seed):
        time.sleep(0.01 * draws(at, seed).random())
        return noisy_peak(at, seed)

    with ThreadPoolExecutor(5) as pool:
        assert find(dawdling, executor=pool) == find()


def test_a_closure_runs_on_a_process_pool_and_is_serialised_once():
    serialised = []

    class Heavy:
        def __reduce__(self):
            serialised.append(self)
            return float, ()

    heavy = Heavy()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert find(lambda at, seed: heavy + noisy_peak(at, seed), executor=pool) == find()
    assert len(serialised) == 1


class Stalled(Executor):
    """Finishes the second trial that it is given, and begins no other."""

    def __init__(self):
        self.futures = []

    def submit(self, function, *arguments):
        self.futures.append(future := Future())
        if len(self.futures) == 2:
            future.set_result(function(*arguments))
        return future


def test_an_interruption_cancels_what_is_pending_and_journals_what_finished(tmp_path):
    def interrupt(stage, done):
        if done:
            raise KeyboardInterrupt

    executor, path = Stalled(), tmp_path / "journal.jsonl"
    with pytest.raises(KeyboardInterrupt):
        find(executor=executor, journal=path, progress=interrupt)
    assert sum(not future.cancelled() for future in executor.futures) == 1
    assert len(path.read_text().splitlines()) == 2
    assert find(journal=path) == find()


def test_ctrl_c_while_a_trial_is_handed_over_still_cancels_it():
    class Unlucky(Stalled):
        def submit(self, function, *arguments):
            future = super().submit(function, *arguments)
            signal.raise_signal(signal.SIGINT)
            return future

    with pytest.raises(KeyboardInterrupt):
        find(executor=(executor := Unlucky()))
    assert [future.cancelled() for future in executor.futures] == [True]


def test_an_executor_that_is_shut_down_ends_the_search():
    with ThreadPoolExecutor(1) as pool:
        release, reports = threading.Event(), []
        pool.submit(release.wait, 30)

        def shut_down(stage, done):
            reports.append(done)
            if len(reports) > 1:
                pool.shutdown(wait=False, cancel_futures=True)
                release.set()

        with pytest.raises(SolverError, match="dropped a task"):
            find(executor=pool, progress=shut_down)


def test_a_deadline_cancels_trials_that_have_not_begun():
    def slow(at, seed):
        time.sleep(0.05)
        return noisy_peak(at, seed)

    with ThreadPoolExecutor(1) as pool:
        found = search_discount(slow, discount=0.99, max_seconds=1e-6, executor=pool, rng=0)
    assert found.trials[0].planning_discount == 0.99
    assert (found.verdict, found.score.samples) == ("unclear", 1)


def test_progress_rises_to_one():
    shares = []
    find(progress=lambda stage, done: shares.append(done))
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)


@pytest.fixture(scope="module")
def address():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


def test_a_cluster_gives_the_local_result_even_when_a_worker_dies(address, tmp_path):
    marker = tmp_path / "killed"

    def fatal_once(at, seed):
        if 0.7 < at < 0.9:
            try:
                marker.touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        return noisy_peak(at, seed)

    with dask_executor(address, timeout=60) as executor:
        assert find(executor=executor) == find()
        assert find(fatal_once, executor=executor) == find()
    assert marker.exists()


def test_a_bug_on_a_worker_comes_back_with_its_traceback(address):
    def broken_learner(at, seed):
        return 1 / 0

    with dask_executor(address, timeout=60) as executor, pytest.raises(ZeroDivisionError) as caught:
        find(broken_learner, executor=executor)
    assert caught.traceback[-1].name == "broken_learner"


def test_a_trial_that_kills_every_worker_is_one_line(address):
    from distributed import KilledWorker

    with pytest.raises(SolverError, match="killed every Dask worker"), dask_executor(address):
        raise KilledWorker("trial", None, 3)


def test_a_learner_that_cannot_be_sent_is_refused(address):
    lock = threading.Lock()
    refusal = pytest.raises(InputError, match=r"cannot be sent.*lock")
    with dask_executor(address, timeout=60) as executor, refusal:
        find(lambda at, seed: lock.locked(), executor=executor)


def test_an_unreachable_scheduler_is_refused_by_address():
    pytest.importorskip("distributed")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        refusal = pytest.raises(InputError, match=f"cannot reach a Dask scheduler at {unreachable}")
        with refusal, dask_executor(unreachable, timeout=0.3):
            pass
