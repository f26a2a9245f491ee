"""The default ranking of slices finds what a person would: on real flights, and on planted data."""

import numpy as np
import pandas as pd
import pytest
from real_flights import HOLIDAYS, flights
from small_models import KINDS, LABELS, small_model, sparse, spread

import dtn
from dtn.analysis import isolation

DAYS = ["carrier", "dest", "date:1d"]
OUTAGE = "2013-06-12"


def oddest(table, modes, mode, top=11, **options):
    x = dtn.read(table, modes=modes)
    model = dtn.fit(x, **{"rank": 12, "max_sweeps": 20, "method": "als", **options})
    return [row.key[mode] for row in model.anomalies(x, mode, top)]


def thinned(table, where, share=1.0):
    return table[~(where & (np.random.default_rng(0).random(len(table)) < share))]


@pytest.mark.parametrize(
    ("share", "loss"), [(0, "poisson"), (1, "squared"), (1, "poisson"), (0.6, "squared"), (0.6, "poisson")]
)
def test_an_outage_comes_first_and_holidays_next(share, loss):
    table = flights()
    days = oddest(thinned(table, table.date == OUTAGE, share), DAYS, "date", loss=loss)
    if share:
        assert days.pop(0) == OUTAGE
    ordinary = [day for day in days[:10] if day not in HOLIDAYS]
    assert len(ordinary) <= 2 and "2013-11-28" in days[:3]


def test_nine_empty_days_do_not_hide_each_other():
    table = flights()
    days = oddest(thinned(table, table.date.between("2013-06-10", "2013-06-18")), DAYS, "date")
    assert sorted(days[:9]) == [f"2013-06-{day}" for day in range(10, 19)]


def test_an_empty_noon_is_odd_though_every_night_is_empty():
    table = flights().query("5 <= month <= 7")
    table = thinned(table, table.time_hour == f"{OUTAGE}T16:00:00Z")
    assert oddest(table, ["carrier", "origin", "time_hour:1h"], "time_hour", rank=8)[0] == f"{OUTAGE}T16:00"


def test_a_burst_at_a_quiet_airport_outranks_the_noise_of_the_busy_ones():
    table = flights()
    burst = table[(table.date == OUTAGE) & (table.dest == "PIT")]
    assert oddest(pd.concat([table, *[burst] * 15]), DAYS, "dest")[0] == "PIT"


def weekly_counts(seed=0):
    """Sensors x kinds x 70 days, of which two in each week are quiet."""
    rng = np.random.default_rng(seed)
    week = np.tile([1, 1, 1, 1, 1, 0.4, 0.4], 10)
    return rng.poisson(np.einsum("i,j,k->ijk", rng.uniform(5, 10, 12), rng.uniform(2, 6, 5), week))


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["cp", "tucker", "tt"])
@pytest.mark.parametrize(("factor", "dense"), [(0, False), (0, True), (0.4, False), (2, True)])
def test_a_planted_day_comes_first_in_any_model(kind, factor, dense):
    counts = weekly_counts() * np.where(np.arange(70) == 30, factor, 1)  # at 0.4, it looks like a weekend
    x = dtn.DenseTensor(counts) if dense else sparse(counts)
    first, second = dtn.fit(x, 2, kind, method="als", max_sweeps=3).anomalies(x, 2, top=2)
    assert first.key == {"mode3": "30"} and first.score > 3 * second.score


def test_an_outage_in_new_data_shows_in_the_residual():
    model, later = dtn.fit(weekly_counts(), 1), weekly_counts()
    later[:, :, 30] = 0
    assert model.anomalies(sparse(later), 2)[0].key == {"mode3": "30"}


def test_a_baseline_and_unknown_entries_hide_nothing():
    rng = np.random.default_rng(0)
    kelvins = 288 + weekly_counts() / 10
    kelvins[:, :, 30] += 2
    kelvins[rng.random(kelvins.shape) < 0.2] = np.nan
    kelvins[:, :, 50] = np.nan  # nothing is known of this day, so it is not odd
    found = dtn.fit(kelvins, 2, missing=True, max_sweeps=20).anomalies(kelvins, 2, top=70)
    assert found[0].key == {"mode3": "30"} and len(found) == 69


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
def test_isolation_is_the_mean_distance_to_the_nearest_slices(kind, group):
    model, dense = small_model(kind)
    for mode, (name, labels) in enumerate(LABELS.items()):
        slices = np.moveaxis(dense, mode, 0).reshape(len(labels), -1)
        distances = np.sort(np.linalg.norm(slices[:, None] - slices, axis=2))[:, 1:3].mean(axis=1)
        found = spread(model, group).anomalies(dense, name, by="isolation")
        assert {row.key[name]: row.score for row in found} == pytest.approx(
            dict(zip(labels, distances, strict=True))
        )
        assert [row.isolation for row in found] == sorted((row.score for row in found), reverse=True)


@pytest.mark.mpi
def test_a_long_mode_is_compared_with_a_sample_of_its_slices(group, monkeypatch):
    monkeypatch.setattr(isolation, "MOST_DISTANCES", 1)
    monkeypatch.setattr(isolation, "BATCH_ENTRIES", 2000)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5000, 2)) / 10 + np.eye(2)[rng.integers(2, size=5000)]
    rows[1234] = 1
    model = dtn.CP(None, [rows, np.eye(2)])
    first, second = spread(model, group).anomalies(model.to_dense(), 0, top=2)
    assert first.key == {"mode1": "1234"} and first.score > 3 * second.score


def test_a_model_of_zeros_and_a_mode_of_one_label():
    zeros = dtn.CP(None, [np.zeros((3, 1)), np.zeros((1, 1))])
    assert zeros.anomalies([[1.0], [5.0], [1.0]], 0)[0].key == {"mode1": "1"}
    assert [row.score for row in zeros.anomalies([[1.0], [5.0], [1.0]], 1)] == [0]
    assert zeros.anomalies(np.zeros((3, 1)), 0) == []


def test_isolation_needs_a_mode():
    model, dense = small_model("cp")
    with pytest.raises(dtn.InputError, match="'isolation' ranks the slices of a mode"):
        model.anomalies(dense, by="isolation")


@pytest.mark.mpi
def test_the_heaviest_of_a_long_tail_are_no_news(group):
    rng = np.random.default_rng(0)
    sizes = 1e4 / np.arange(1, 6001)
    model = dtn.CP(None, [sizes[:, None] * rng.uniform(0.5, 1, (6000, 2)), rng.random((20, 2))])
    data = model.to_dense() * rng.uniform(0.7, 1.3, model.shape)
    data[500] *= 3
    assert model.anomalies(data, 0, by="absolute")[0].key == {"mode1": "0"}
    assert spread(model, group).anomalies(data, 0)[0].key == {"mode1": "500"}
