import csv
import json
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from small_models import KINDS, LABELS, SHAPE, labelled, small_model, sparse, spread

import dtn
from dtn.cli import predict
from dtn.networks.factorization import Record
from dtn.networks.objective import FittedObjective
from dtn.similarity.summaries import summarise


def check_ranked(found, mode, values, top, allowed=True):
    name = list(LABELS)[mode]
    best = [at for at in np.argsort(-values) if np.broadcast_to(allowed, len(values))[at]][:top]
    assert [key for key, _ in found] == [{name: LABELS[name][at]} for at in best]
    np.testing.assert_allclose([value for _, value in found], values[best], atol=1e-12)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
def test_recommendations_equal_brute_force(kind, group):
    model, dense = small_model(kind)
    model, labels = spread(model, group), list(LABELS.values())
    for target, a, b in permutations(range(3)):
        array = dense.transpose(target, a, b)
        check_ranked(model.recommend({a: labels[a][1]}, target, 3), target, array[:, 1].mean(1), 3)
        check_ranked(model.recommend({b: labels[b][0], a: labels[a][3]}, target), target, array[:, 3, 0], 10)
        if target == 1:
            summarise(model.factorization)  # the means now come from the summaries
    check_ranked(model.recommend({}, "when", 2), 2, dense.mean((0, 1)), 2)


@pytest.mark.mpi
def test_what_was_seen_is_left_out(group):
    model, dense = small_model("cp")
    model, seen = spread(model, group), np.zeros(SHAPE)
    seen[1, 0, 2] = seen[1, 3, 4] = seen[0, 0, 5] = 1
    values, unseen = dense[1].mean(0), ~seen[1].any(0)
    flat = labelled(sparse(seen.sum(1).T[::-1]), {"when": LABELS["when"][::-1], "who": LABELS["who"]})
    for x in (labelled(sparse(seen)), seen, flat):
        check_ranked(model.recommend({"who": "bo"}, "when", seen=x), 2, values, 10, unseen)
    assert model.recommend({"who": "bo"}, "when", seen=np.ones(SHAPE)) == []


@pytest.mark.mpi
def test_ties_go_to_the_earlier_label_and_empty_slices_are_not_offered(group):
    model = spread(dtn.CP(None, [[[1.0]], [[0], *[[-1]] * 30]]), group)
    assert [key["mode2"] for key, _ in model.recommend({"mode1": 0}, "mode2", 3)] == ["1", "2", "3"]


def test_unknown_slices_do_not_dilute_a_mean_rating():
    model = dtn.CP(None, [[[1]], [[4]], [[1], [0], [1], [0]]])
    assert model.recommend({0: 0}, 1)[0][1] == 2
    model.factorization.objective = FittedObjective(missing=True)
    assert model.recommend({0: 0}, 1)[0][1] == 4


@pytest.mark.mpi
def test_predict_takes_labels(group):
    model, dense = small_model("tr")
    model = spread(model, group)
    model.factorization.axes = labelled(sparse(dense)).axes
    query = {"when": ["b", "f"], "WHO": "éd", "what": [7, "007"]}
    np.testing.assert_allclose(model.predict(query), dense[4, [1, 0], [1, 5]])
    last = group.process == group.size - 1
    query["when"] = ["b", "F" if last else "f"]
    assert np.isnan(model.predict(query, unknown="empty")).tolist() == [False, last]
    with pytest.raises(dtn.InputError, match="the mode 'when' has no label 'F'; the closest are 'f'"):
        model.predict(query)


def test_predict_takes_a_table():
    pandas = pytest.importorskip("pandas")
    model, dense = small_model("cp")
    table = pandas.DataFrame({"when": ["b", "f"], "note": [1, 2], "who": ["bo", "cy"], "what": ["NA", "007"]})
    np.testing.assert_allclose(model.predict(table), dense[[1, 2], [2, 0], [1, 5]])


def test_a_slip_is_corrected_in_a_long_mode_without_reading_it(tmp_path, monkeypatch):
    names = [f"host-{k * 7919}" for k in range(60_000)]
    dtn.CP(None, [np.ones((len(names), 1)), [[1]]], labels={"host": names, "n": None}).save(tmp_path / "m.h5")
    model, read = dtn.load(tmp_path / "m.h5"), []
    labels = model.factorization.axes[0].labels
    monkeypatch.setattr(labels, "texts", lambda at, texts=labels.texts: read.append(len(at)) or texts(at))
    for slip in (names[31337].upper(), names[31337][1:], names[31337].replace("-", "_")):
        with pytest.raises(dtn.InputError, match=f"closest are '{names[31337]}'"):
            model.recommend({"host": slip}, "n")
    assert sum(read) < len(names) / 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.recommend({"whom": "bo"}, "when"), "unknown mode 'whom'.*who"),
        (lambda m: m.recommend({"who": "bo"}, "who"), "cannot be given a label"),
        (lambda m: m.recommend({"who": "bo", 0: "cy"}, "when"), "twice"),
        (lambda m: m.recommend({"who": "bo"}, "when", top=0), "at least 1"),
        (lambda m: m.predict({"who": "bo"}), "each of the modes who, what, when"),
        (lambda m: m.predict({"who": ["bo"] * 2, "what": ["7"] * 3, "when": "a"}), "equally long"),
        (lambda m: dtn.CP(*m).predict({0: 0, 1: 0, 2: 6}), "its labels run from 0 to 5"),
    ],
)
def test_bad_queries_are_refused(call, message):
    with pytest.raises(dtn.InputError, match=message):
        call(small_model("cp")[0])


def test_a_timestamp_stands_for_its_interval(tmp_path):
    (tmp_path / "log.csv").write_text("src,time\na,2024-03-01T10:05:00\nb,2024-03-01T12:59:00\n")
    model = dtn.CP(None, [[[1], [2]], [[10], [20], [30]]])
    model.factorization.axes = dtn.read(tmp_path / "log.csv", modes=["src", "time:1h"]).axes
    times = [
        "2024-03-01T11:30:00",
        "2024-03-01T13:30:00+01:00",
        model.labels["time"][0],
        "2030-01-01",
        "soon",
    ]
    values = model.predict({"src": "b", "time": times}, unknown="empty")
    np.testing.assert_array_equal(values, [40, 60, 20, np.nan, np.nan])
    assert model.recommend({"time": "2024-03-01 12:01:00"}, "src", 1) == [({"src": "b"}, 60)]


def fitted_to(x):
    model = dtn.CP(None, [x.to_dense(), np.eye(x.shape[1])])
    model.factorization.axes, model.factorization.run = x.axes, Record(read=x.read_options)
    return model


def test_a_table_without_a_header_has_the_columns_of_the_fit(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("1,2,5\n2,1,7\n")
    fitted_to(dtn.read(tmp_path / "t.csv", modes="2,1", value=3)).save(tmp_path / "m.h5")
    predict.command(tmp_path / "m.h5", tmp_path / "t.csv", as_json=True)
    assert [row["prediction"] for row in json.loads(capsys.readouterr().out)] == [5, 7]


def test_dates_are_asked_for_as_they_were_given():
    table = pa.table({"who": ["a", "a"], "day": ["01/02/2024", "02/02/2024"], "v": [5, 7]})
    model = fitted_to(dtn.read(table, modes="who,day:1d", value="v", day_first=True))
    assert model.predict(table).tolist() == [5, 7]
    days = np.array(["2024-02-01", "2024-02-02"], "M8[ns]")
    model = fitted_to(dtn.read({"who": ["a", "a"], "day": days, "v": [5, 7]}, value="v"))
    assert model.predict({"who": "a", "day": days}).tolist() == [5, 7]


def test_the_predict_command(run_dtn, tmp_path):
    model, dense = small_model("tucker")
    model.save(tmp_path / "m.h5")
    (tmp_path / "q.csv").write_text("when,who,what\nb,éd,=1+1\nc,bob,7\nf,ann,007\n", encoding="utf-8")
    failed = run_dtn("predict", "m.h5", "q.csv", "-o", "out.csv", status=2)
    assert "no label 'bob'; the closest are 'bo'" in failed.stderr and not (tmp_path / "out.csv").exists()
    done = run_dtn("predict", "m.h5", "q.csv", "--unknown", "empty", processes=2)
    header, *rows = csv.reader(done.stdout.splitlines())
    assert header == ["who", "what", "when", "prediction"] and "1 row" in done.stderr
    assert [row[:3] for row in rows] == [["éd", "'=1+1", "b"], ["bob", "7", "c"], ["ann", "007", "f"]]
    assert rows[1][3] == "" and [float(rows[k][3]) for k in (0, 2)] == pytest.approx(
        dense[[4, 0], [3, 0], [1, 5]]
    )


def test_the_recommend_command(run_dtn, tmp_path):
    model, dense = small_model("cp")
    model.save(tmp_path / "m.h5")
    values = dense[1].mean(0)
    (tmp_path / "seen.csv").write_text(f"who,when\nbo,{LABELS['when'][values.argmax()]}\nann,a\n")
    done = run_dtn(
        "recommend", "m.h5", "who=bo", "--mode", "when", "--seen", "seen.csv", "--json", processes=2
    )
    check_ranked(
        [(r["key"], r["score"]) for r in json.loads(done.stdout)], 2, values, 10, values < values.max()
    )
