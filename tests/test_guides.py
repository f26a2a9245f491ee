"""Every command and program in docs/guides, on the real flights or on small data with the same columns."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from real_flights import HOLIDAYS, flights

import dtn

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


@pytest.fixture
def follow(run_dtn, tmp_path, monkeypatch, capsys):
    """Run a guide's blocks in order. Returns what each command or program printed."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        printed = []
        for language, block in re.findall(
            r"```(sh|python)\n(.*?)```", (GUIDES / name).read_text("utf-8"), re.S
        ):
            if language == "python":
                exec(block, {})
                printed.append(capsys.readouterr().out)
            else:
                printed += [run_dtn(*shlex.split(line)[1:]).stdout for line in block.splitlines()]
        return printed

    return run


def column(printed, number=0):
    """One column of a table that a command printed."""
    return [line.split()[number] for line in printed.splitlines()[1:]]


@pytest.mark.slow
def test_the_event_log_guide_shows_what_the_real_flights_give(follow, tmp_path):
    flights()[["carrier", "dest", "date"]].to_csv(tmp_path / "flights.csv", index=False)
    page = (GUIDES / "event-log.md").read_text("utf-8")
    ranks, _, _, by_model, by_data, by_pandas, odd_days, by_totals = follow("event-log.md")
    errors = dict(zip(column(ranks), map(float, column(ranks, 2)), strict=True))
    assert f"--rank {min(errors, key=errors.get)} " in page and (tmp_path / "days.html").exists()
    assert column(by_model) == ["PSP", "SFO", "LAS"] and float(column(by_model, 2)[0]) < 0.01
    assert column(by_data) == by_pandas.split() == ["SFO", "SAN", "LAS"]
    ours, theirs = zip(*re.findall(r"\| (2013-\S+),.*\| (2013-\S+),", page), strict=True)
    assert column(odd_days) == list(ours) and set(by_totals.split()) == set(theirs)
    assert set(ours) <= HOLIDAYS and len(set(theirs) & HOLIDAYS) == 3


@pytest.mark.slow
def test_the_event_log_guide_s_diverted_flights_come_third():
    table = flights()
    diverted = table.assign(dest=table.dest.mask((table.date == "2013-06-12") & (table.dest == "ORD"), "MDW"))
    x = dtn.read(diverted, modes=["carrier", "dest", "date:1d"])
    assert dtn.fit(x, 10, loss="poisson", starts=3).anomalies(x, "date")[2].key == {"date": "2013-06-12"}


@pytest.mark.slow
def test_the_recommender_guide_beats_popularity_and_adds_a_user(follow, tmp_path):
    rng, films = np.random.default_rng(0), np.array([1214, 1, 1200, 588, 541, 364, *range(2, 56)])
    for_adults = np.arange(len(films)) % 2 == 0
    user, film = np.argwhere(
        rng.random((80, 60)) < np.where((np.arange(80) % 2)[:, None] == for_adults, 0.6, 0.03)
    ).T
    stars = rng.integers(3, 6, len(user))
    table = pd.DataFrame({"userId": user, "movieId": films[film], "title": film, "rating": stars})
    table.to_csv(tmp_path / "ratings.csv")
    _, _, scored, recommended, *_ = follow("recommender.md")
    model, popularity = map(float, scored.splitlines()[1].split()[1:])
    assert model > 1.5 * popularity and len(recommended.splitlines()) == 6
    best = dtn.load("ratings-grown.h5").recommend({"userId": "new"}, "movieId", top=5)
    assert {int(key["movieId"]) for key, _ in best} <= set(films[for_adults])


def test_the_link_prediction_guide_finds_held_out_facts(follow, tmp_path):
    rng, names = np.random.default_rng(0), np.array(["antibiotic", *(f"concept{n}" for n in range(23))])
    head, relation, tail = np.indices((24, 2, 24)).reshape(3, -1)
    facts = pd.DataFrame({"head": names[head], "relation": np.array(["treats", "causes"])[relation]})
    facts = facts.assign(tail=names[tail])[(head + relation) % 3 == tail % 3]
    (tmp_path / "umls").mkdir()
    for name, part in facts.groupby(rng.choice(["train", "valid", "test"], len(facts), p=[0.8, 0.1, 0.1])):
        part.to_csv(tmp_path / "umls" / f"{name}.csv", index=False)
    _, scored, _ = follow("link-prediction.md")
    model, popularity = map(float, scored.splitlines()[4].split()[1:])
    assert model > 0.9 and popularity < 0.5


@pytest.mark.slow
def test_the_compression_guide_keeps_its_error_bound(follow, tmp_path):
    x, y, band = np.ogrid[1:2:32j, 1:3:31j, 1:4:12j]
    np.save(tmp_path / "pines.npy", array := (1000 * (2 + np.sin(2 * x * y * band))).astype(np.uint16))
    *table, saved = follow("compression.md")[-1].splitlines()
    assert len(table) == 6 and 0 < float(saved.split()[-1]) <= 0.05

    def tails(mode):
        """The relative error of the best matrix of each rank, for one mode's unfolding."""
        squares = np.linalg.svd(np.moveaxis(array, mode, 0).reshape(array.shape[mode], -1) * 1.0)[1] ** 2
        return np.sqrt(np.append(np.cumsum(squares[::-1])[::-1], 0) / squares.sum())

    for mode, rank in enumerate(dtn.load(tmp_path / "tucker.h5").rank):
        assert tails(mode)[rank] <= 0.05 < tails(mode)[rank - 1] * 3**0.5
    for line, ranks in ((table[0], {0: 10, 1: 10, 2: 4}), (table[2], {0: 10, 2: 4})):
        least = [tails(mode)[rank] for mode, rank in ranks.items()]
        assert max(least) - 1e-4 <= float(re.search(r"error (\S+),", line)[1]) <= np.linalg.norm(least) + 1e-4
