"""Placements of nonzeros, and fits with rows owned where they are touched, on simulated processes."""

from functools import partial

import numpy as np
import pytest
from virtual_cluster import one_sweep, share_of, simulate

import dtn
from dtn.fitting.sketching import relative_cost
from dtn.fitting.stage import Stage
from dtn.layouts import SparseSource, halo, placement
from dtn.layouts.numbering import Numbering, distinct, numbered
from dtn.parallel.directory import Directory


def tensor(kind, count=6000):
    """Each of 60 blocks has its own rows, in one mode's order or in none; or nothing is local."""
    rng = np.random.default_rng(0)
    coords = rng.zipf(1.3, (count, 3)).clip(max=[900, 700, 30]) - 1
    if kind != "power law":
        coords = rng.integers(60, size=(count, 1)) * [8, 9, 10] + rng.integers([8, 9, 10], size=(count, 3))
    for mode in {"first mode": (1, 2), "last mode": (0, 1), "clusters": (0, 1, 2)}.get(kind, ()):
        coords[:, mode] = rng.permutation(600)[coords[:, mode]]
    return dtn.SparseTensor(coords, rng.random(count) + 0.5)


def candidates(x, group):
    part = share_of(x, group)
    columns = [numbered(column, x.nnz) for column in part.columns]
    return columns, [
        placement.as_held(group, len(part.values)),
        placement.on_grid(group, columns, x.shape),
        placement.in_clusters(group, columns),
        *(placement.in_ranges(group, column, x.nnz) for column in columns),
    ]


def test_placements_are_even_despite_a_heavy_slice_and_their_rows_are_counted():
    x = tensor("power law", 60_000)

    def program(group):
        columns, placements = candidates(x, group)
        return [
            (group.concatenate(cells), placement.most_touched(group, columns, cells)) for cells in placements
        ]

    for cells, estimate in simulate(program, 6).results[0]:
        assert np.bincount(cells, minlength=6).max() < 1.05 * x.nnz / 6 and cells.max() == 5
        touched = [sum(len(np.unique(column[cells == p])) for column in x.columns) for p in range(6)]
        assert estimate == pytest.approx(max(touched), rel=0.03)


def test_uneven_shares_are_passed_to_neighbours():
    run = simulate(lambda group: placement.as_held(group, [0, 10, 0, 2][group.process]), 4)
    assert np.concatenate(run.results).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize("kind", ["first mode", "last mode", "clusters"])
def test_locality_is_found_and_spares_most_bytes(monkeypatch, kind):
    x, costs = tensor(kind), []
    for counted in (1, 10**9):
        monkeypatch.setattr(placement, "COUNTED", counted)
        costs.append(one_sweep(lambda group: share_of(x, group), 8, sweeps=1, rank=4, method="als"))
    assert costs[0].bytes < costs[1].bytes / 2
    assert costs[0].calls <= 20


@pytest.mark.parametrize(
    "kind, options",
    [
        ("first mode", dict(rank=3)),
        ("clusters", dict(rank=2, model="tucker")),
        ("last mode", dict(rank=2, model="ijab,kab->ijk")),
        ("power law", dict(rank=2, model="tr")),
        ("clusters", dict(rank=3, loss="poisson")),
    ],
)
def test_a_fit_is_the_same_on_any_processes_and_resumes_on_others(monkeypatch, tmp_path, kind, options):
    monkeypatch.setattr(placement, "COUNTED", 1)
    monkeypatch.setattr(halo, "ROUND_ROWS", 40)
    x = tensor(kind, 2000)
    coords = np.stack(x.columns, axis=1)[::7]

    def predictions(processes, **more):
        def program(group):
            model = dtn.fit(share_of(x, group), method="als", tol=0, threads=1, **options, **more)
            return model.predict(coords)

        return simulate(program, processes).results[-1]

    expected = predictions(1, max_sweeps=3)
    predictions(7, max_sweeps=2, checkpoint=tmp_path / "state")
    resumed = predictions(3, max_sweeps=3, checkpoint=tmp_path / "state")
    assert np.allclose(resumed, expected, rtol=0, atol=1e-7 * abs(expected).max())


def test_a_row_is_owned_by_a_process_that_uses_it():
    used = [np.arange(0, 50, step) * 2**40 for step in (2, 3, 5)] + [np.zeros(0, np.int64)]

    def program(group):
        directory, owners = Directory.among_users(group, used[group.process])
        return owners, directory.owners_of(np.arange(50) * 2**40)

    results = simulate(program, 4).results
    for positions, (owners, everyones) in zip(used, results, strict=True):
        assert np.array_equal(everyones, results[0][1]) and np.array_equal(owners, everyones[positions >> 40])
        assert all(position in used[owner] for position, owner in zip(positions, owners, strict=True))


@pytest.mark.parametrize("positions", [[], [0, 1, 2], [5, 6, 7], [9, 2, 4], [2**50, 3, 2**40]])
def test_numbering(positions):
    numbering, wanted = Numbering(np.array(positions, np.int64)), [0, 2, 3, 7, 8, 9, 2**40]
    expected = [positions.index(each) if each in positions else 2**32 - 1 for each in wanted]
    assert numbering.find(np.array(wanted)).tolist() == expected
    column = np.array(positions[::-1] * 2, np.int64)
    assert np.array_equal(numbering.positions[numbering.ids(column, np.uint32)], column)
    assert distinct(column).tolist() == sorted(positions)


def test_auto_counts_processes_and_bytes():
    x, network = tensor("power law"), dtn.CP(None, [np.ones((2, 25))] * 3).factorization.network

    def cost(group, rows_shared):
        source = SparseSource(share_of(x, group), [[0], [1], [2]])
        source.entries_stored, source.rows_shared = 10**8, rows_shared
        return relative_cost(source, network, Stage(samples=16384), touched=10**6)

    alone, local, scattered = (
        simulate(partial(cost, rows_shared=rows), processes).results[0]
        for processes, rows in [(1, 0), (200, 0), (200, 200_000)]
    )
    assert alone < 0.2 < local and scattered < 0.2
