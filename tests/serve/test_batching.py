import threading
import time
from contextlib import closing

import pytest

from transom.web.serve import batching
from transom.web.serve.batching import Batcher


@pytest.fixture
def held():
    """A batcher whose thread is busy until `release()`."""
    release = threading.Event()
    with closing(Batcher()) as batcher:
        batcher.submit(lambda _: [release.wait(30)], None)
        yield batcher, release.set
        release.set()


def test_waiting_inputs_of_one_job_share_a_batch_and_cancelled_ones_are_left_out(held):
    batcher, release = held
    batches = []

    def double(values):
        batches.append(values)
        return [2 * value for value in values]

    def negate(values):
        return [-value for value in values]

    futures = [batcher.submit(negate if value == 2 else double, value) for value in range(5)]
    futures.pop(3).cancel()
    release()
    assert [future.result(30) for future in futures] == [0, 2, -2, 8]
    assert batches == [[0, 1, 4]]


def test_a_batch_waits_for_the_clients_just_answered_but_a_lone_one_never_waits(monkeypatch):
    monkeypatch.setattr(batching, "GATHER_SHARE", 1e9)
    monkeypatch.setattr(batching, "LONGEST_GATHER_SECONDS", 60)
    started, release = threading.Event(), threading.Event()

    def batch_size(values):
        started.set()
        release.wait(30)
        return [len(values)] * len(values)

    with closing(Batcher()) as batcher:
        first = batcher.submit(batch_size, None)
        started.wait(30)
        second = batcher.submit(batch_size, None)
        release.set()
        assert first.result(30) == 1
        time.sleep(0.1)
        assert batcher.submit(batch_size, None).result(30) == second.result(30) == 2
    with closing(Batcher()) as batcher:
        assert [batcher.submit(batch_size, None).result(30) for _ in range(3)] == [1, 1, 1]


def test_a_fault_stays_with_the_input_that_caused_it(held):
    batcher, release = held

    def invert(values):
        return [1 / value for value in values]

    futures = [batcher.submit(invert, value) for value in (1, 0, 4)]
    release()
    assert isinstance(futures[1].exception(30), ZeroDivisionError)
    assert (futures[0].result(30), futures[2].result(30)) == (1, 0.25)
