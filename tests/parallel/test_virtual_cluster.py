import numpy as np
import pytest
from virtual_cluster import BANDWIDTH, mark, simulate

import dtn
from dtn.parallel import group as group_module
from dtn.parallel.routing import Route


@pytest.mark.parametrize("limit", [1 << 28, 256])
def test_simulated_calls_deliver_and_are_charged(monkeypatch, limit):
    monkeypatch.setattr(group_module, "MESSAGE_BYTES", limit)

    def program(group):
        rows = np.full((100 * group.process + 1, 2), float(group.process))
        route = Route(group, np.full(len(rows), (group.process + 1) % group.size))
        mark(group)
        arrived = route.send(rows)
        mark(group)
        seen = []
        group.funnel([group.process], seen.append)
        return arrived.sum(), len(group.concatenate(rows)), seen, group.broadcast(group.process, 2)

    run = simulate(program, 3)
    assert run.results == [(804, 303, [0, 1, 2], 2), (0, 303, [], 2), (202, 303, [], 2)]
    assert run.phases[1].bytes == 201 * 16
    assert run.phases[1].seconds > run.phases[1].network > 201 * 16 / BANDWIDTH


def test_a_skipped_call_is_reported():
    with pytest.raises(RuntimeError, match="deadlock"):
        simulate(lambda group: group.process and group.sum(1), 3)


def test_a_dense_fit_is_saved_from_simulated_processes(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((7, 6, 5)))

    def program(group):
        model = dtn.fit(dtn.read(tmp_path / "x.npy", comm=group), 2, method="als", max_sweeps=3, threads=1)
        model.save(tmp_path / f"{group.size}.model")

    for processes in (1, 9):
        simulate(program, processes)
    one, many = (dtn.load(tmp_path / f"{processes}.model").to_dense() for processes in (1, 9))
    assert np.allclose(one, many)
