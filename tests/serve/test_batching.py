import threading
from contextlib import closing

import pytest

from transom.server.batching import Batcher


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


def test_a_fault_stays_with_the_input_that_caused_it(held):
    batcher, release = held

    def invert(values):
        return [1 / value for value in values]

    futures = [batcher.submit(invert, value) for value in (1, 0, 4)]
    release()
    assert isinstance(futures[1].exception(30), ZeroDivisionError)
    assert (futures[0].result(30), futures[2].result(30)) == (1, 0.25)
