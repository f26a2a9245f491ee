import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import sparse

import dtn
from dtn.analysis.halves import half


def planted():
    rng = np.random.default_rng(0)
    clean = dtn.CP(None, [rng.normal(size=(size, 2)) for size in (17, 9, 8)]).to_dense()
    return clean + 0.3 * rng.normal(size=clean.shape)


@pytest.mark.parametrize("unknown", [0, 0.3])
def test_every_check_points_to_the_planted_rank(unknown):
    x = planted()
    x[np.random.default_rng(1).random(x.shape) < unknown] = np.nan
    options = {"missing": True, "offsets": False} if unknown else {}
    low, right, high = dtn.ranks(x, [1, 2, 5], split=0, method="als", starts=2, max_sweeps=30, **options)
    assert [row["rank"] for row in (low, right, high)] == [1, 2, 5]
    assert right["held_out_error"] < 0.7 * low["held_out_error"]
    assert high["split_half"] < 0.9 < 0.98 < right["split_half"]
    assert high["core_consistency"] < right["core_consistency"] > 99


@pytest.mark.mpi
@pytest.mark.parametrize("mode", range(3))
def test_the_halves_of_a_tensor_hold_each_slice_once(mode):
    array = planted()
    stored = [half(sparse(array), mode, which, seed=1).to_dense() for which in (0, 1)]
    np.testing.assert_array_equal(sum(stored), array)
    for which, part in enumerate(stored):
        members = np.flatnonzero(np.moveaxis(part, mode, 0).any(axis=(1, 2)))
        assert abs(2 * len(members) - array.shape[mode]) <= 1
        dense = half(dtn.DenseTensor(array), mode, which, seed=1).to_dense()
        np.testing.assert_array_equal(dense, array.take(members, mode))


@given(st.integers(0, 999))
def test_a_half_does_not_follow_a_period(seed):
    months = half(dtn.DenseTensor(np.arange(240.0)[:, None]), 0, 0, seed).to_dense()
    assert 0.3 < (months % 2).mean() < 0.7


def test_the_command_gives_the_rows_of_the_function(run_dtn, tmp_path):
    np.save(tmp_path / "x.npy", planted())
    done = run_dtn("ranks", "x.npy", "--ranks", 2, "--split", "mode1", "--method", "als", "--json")
    (row,) = dtn.ranks(planted(), [2], split="mode1", method="als")
    assert json.loads(done.stdout) == [pytest.approx(row)]


@pytest.mark.parametrize(
    ("ranks", "options", "message"),
    [
        (3, {}, "at least one rank"),
        ([], {}, "at least one rank"),
        ([2], {"checkpoint": "run"}, "checkpoint belongs to a single fit"),
        ([2], {"split": "time"}, "mode1, mode2, mode3"),
        ([2], {"split": 0, "model": "tucker"}, "tucker does not make unique"),
    ],
)
def test_bad_requests_are_refused(ranks, options, message):
    with pytest.raises(dtn.InputError, match=message):
        dtn.ranks(planted(), ranks, **options)


@pytest.mark.slow
def test_a_softmax_is_compared_by_its_own_held_out_error():
    rng = np.random.default_rng(0)
    counts = rng.poisson(dtn.CP(None, [rng.random((size, 2)) for size in (40, 10, 20)]).to_dense())
    options = {"loss": "softmax", "target": 1, "max_sweeps": 40, "starts": 1}
    (row,) = dtn.ranks(counts, np.array([2]), **options)
    assert row["held_out_error"] == dtn.fit(counts, 2, **options).run.held_out_error > 0
    assert row["core_consistency"] is None and json.loads(json.dumps(row))["rank"] == 2
