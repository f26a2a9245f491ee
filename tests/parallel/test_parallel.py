import time

import numpy as np
import pytest

import dtn
from dtn.parallel import group as group_module
from dtn.parallel import threads
from dtn.parallel.routing import Route

pytestmark = pytest.mark.mpi


def rows_of(process):
    """Process 1 has none."""
    return np.random.default_rng(process).normal(size=(0 if process == 1 else 40 + 7 * process, 3))


@pytest.mark.parametrize("limit", [1 << 28, 64])
def test_collectives_do_not_depend_on_the_message_limit(group, monkeypatch, limit):
    monkeypatch.setattr(group_module, "MESSAGE_BYTES", limit)
    mine, everyone = rows_of(group.process), [rows_of(p) for p in range(group.size)]
    whole = np.concatenate(everyone)
    assert np.array_equal(group.concatenate(mine), whole)
    assert np.allclose(group.sum(np.outer(mine.sum(0), np.ones(9))), np.outer(whole.sum(0), np.ones(9)))
    assert group.allgather(list(range(30 * group.process))) == [
        list(range(30 * p)) for p in range(group.size)
    ]

    def destinations(rows):
        return (abs(rows[:, 0]) * 1000).astype(int) % group.size

    route = Route(group, destinations(mine))
    arrived = route.send(mine)
    assert np.array_equal(arrived, whole[destinations(whole) == group.process])
    assert np.array_equal(route.back(2 * arrived), 2 * mine)


def test_an_error_on_one_process_is_raised_on_all(group):
    with pytest.raises(dtn.InputError, match="the last"), group.agreed():
        if group.process == group.size - 1:
            raise dtn.InputError("the last")


def test_a_failed_writer_releases_the_senders(group):
    seen = []
    group.funnel([np.full(2, group.process), np.full(1, group.process)], seen.extend)
    assert seen == ([p for p in range(group.size) for _ in range(3)] if group.process == 0 else [])

    def fail(chunk):
        raise OSError("no room")

    with pytest.raises(OSError, match="no room"):
        group.funnel([1, 2, 3], fail)


def test_threads_keep_the_order_of_their_work():
    with threads.using(3):
        assert threads.each(lambda k: time.sleep((5 - k) / 1000) or k, range(5)) == list(range(5))
