import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nearsight.core.notes import collected_notes, note
from nearsight.core.pool import Pool, interrupts_held


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_come_in_order_whichever_finishes_first(jobs):
    def slowest_first(number):
        time.sleep(0.01 * (3 - number))
        return number

    with Pool(jobs) as pool:
        assert list(pool.map(slowest_first, range(3))) == [0, 1, 2]
        assert sorted(pool.as_finished(slowest_first, range(3))) == [0, 1, 2]


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_stops_endless_tasks_and_leaves_no_thread(jobs, error):
    def task(number):
        if number == 0 and error is ZeroDivisionError:
            raise error
        if number == 0:
            os.kill(os.getpid(), signal.SIGINT)
        while True:
            pool.checkpoint()
            time.sleep(0.001)

    before = set(threading.enumerate())
    with pytest.raises(error), Pool(jobs) as pool:
        list(pool.map(task, range(50)))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("jobs", [1, 2])
def test_tasks_that_have_not_begun_can_be_dropped(jobs):
    with Pool(jobs, report=lambda: pool.drop_waiting()) as pool:
        assert 1 <= len(list(pool.as_finished(time.sleep, [0.02] * 100))) < 100


def test_notes_from_threads_reach_the_job():
    with collected_notes() as notes, Pool(2) as pool:
        list(pool.map(note, ["one", "two"]))
    assert sorted(notes) == ["one", "two"]


@pytest.mark.parametrize("presses", [1, 3])
def test_the_first_ctrl_c_waits_for_the_block_and_the_second_does_not(presses):
    before, passed = signal.getsignal(signal.SIGINT), []

    @interrupts_held()
    def press():
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
            passed.append(True)

    with pytest.raises(KeyboardInterrupt):
        press()
    assert len(passed) == 1
    assert signal.getsignal(signal.SIGINT) is before


def test_another_thread_leaves_the_handler_alone():
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(interrupts_held()(signal.getsignal), signal.SIGINT).result()
    assert seen is signal.getsignal(signal.SIGINT)
