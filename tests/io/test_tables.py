"""Tables in files, on any number of processes. Small blocks and batches put cuts everywhere."""

import csv
import gzip
import io
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sparse_samples import by_label, write_file

import dtn
from dtn.io import text_files
from dtn.io.tables import frames, reading
from dtn.tensors import entries

pytestmark = pytest.mark.mpi

CLEAN = {("ann", "007"): 1234.5, ("bob", "7"): 2.0, ("NA", "7"): -0.25}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 211)
    monkeypatch.setattr(frames, "BATCH_ROWS", 17)
    monkeypatch.setattr(reading, "WAITING_ROWS", 20)
    monkeypatch.setattr(entries, "LOOSE_ENTRIES", 30)


@pytest.fixture
def write(shared_path):
    return partial(write_file, shared_path)


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "user,item,amount\nann,007,1234.5\nbob,7,2\nNA,7,-.25\n",
        "\ufeffA, b;;\r\n;;\r\nUSER; Item;Amount\r\nann;007;1.234,5\r\n;;\r\n\r\nbob;7;2\r\nNA;7;-0,25",
        'sep=,\n"user","item","amount"\n"ann","007","1,234.5"\n  \nbob,7,2\nNA,7,-0.25\n',
        "amount\titem\tuser\r1234.5\t007\tann\r2\t7\tbob\r-0.25\t7\tNA\r",
        "user, item, amount\nann, 007, 1234.5\nbob, 7, 2\nNA, 7, -2.5e-1\n",
        "# user|item|amount\nann|007|1234|\nann|007|0.5|\nbob|7|2|\nNA|7|-0.25|\n",
        "user item amount\nann 007 1234.5\nbob 7 2\nNA 7 -0.25\n",
        ' user  item  amount  n\n  ann  007  1234.5  "a  b" \n  bob    7  2  ""\n   NA  7  -0.25  c',
    ],
)
def test_spreadsheet_forms(write, text):
    assert by_label(dtn.read(write("t.csv", text), modes=["user", "item"], value="amount")) == CLEAN


def test_without_modes_the_other_columns_are_taken(write):
    paths = [write("a.csv", "i,v,j\na,1,b\n"), write("b.csv", "j,i,v\nb,a,2\n")]
    x = dtn.read(paths, value="v")
    assert (x.modes, by_label(x), x.read_options) == (("i", "j"), {("a", "b"): 3}, {"value": "v"})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_quoted_line_breaks_survive_the_split(write, pack):
    rng = np.random.default_rng(0)
    texts = ["a\nb,c\nd", '"', 'x"\n"y', "line\r\n" * 150, "é,", "plain"]
    rows = [(texts[k], str(n)) for k, n in rng.integers(6, size=(30, 2))]
    text = as_csv([("i", "j"), *rows]) + '5" disk,1\n' + as_csv(rows[:3])
    expected = Counter([*rows, ('5" disk', "1"), *rows[:3]])
    assert by_label(dtn.read(write("t.csv", pack(text.encode())), modes="i,j")) == expected


@pytest.mark.parametrize("repeats", ["sum", "mean", "last"])
@pytest.mark.parametrize("kind", ["csv", "parquet", "memory"])
def test_repeats_equal_brute_force(write, shared_path, kind, repeats):
    rng = np.random.default_rng(2)
    users, items, values = rng.integers(-5, 30, 200), rng.choice(list("abc"), 200), rng.integers(9, size=200)
    source = table = pa.table({"user": users, "item": items, "value": values})
    if kind != "memory":
        source = shared_path / "parts"
        write("parts/_SUCCESS", "")
        for number, part in ((2, table[:30]), (3, table[:0]), (10, table[30:])):
            rows = [part.column_names, *(row.values() for row in part.to_pylist())]
            content = as_csv(rows) if kind == "csv" else partial(pq.write_table, part, row_group_size=45)
            write(f"parts/part{number}.{kind}", content)
    x = dtn.read(source, modes=["user", "item"], value="value", repeats=repeats)
    combine = {"sum": np.sum, "mean": np.mean, "last": lambda run: run[-1]}[repeats]
    keys = set(zip(users, items, strict=True))
    expected = {(str(u), i): combine(values[(users == u) & (items == i)]) for u, i in keys}
    assert by_label(x) == pytest.approx(expected)
    assert by_label(x.known()) == pytest.approx(expected)
    assert x.labels["user"] == [str(user) for user in sorted(set(users))]


def test_ratings_are_averaged_and_counts_are_not(write):
    path = write("t.csv", "u,m,stars\na,x,2\nb,x,0\na,x,4\nb,y,nan\n")
    assert by_label(dtn.read(path, modes="u,m", value="stars").known()) == {("a", "x"): 3, ("b", "x"): 0}
    assert by_label(dtn.read(path, modes="u,m").known())["a", "x"] == 2


@pytest.mark.parametrize(
    ("labels", "ordered"),
    [
        (["-3", "1.5", "7", "007", "10", "9007199254740992", "9007199254740993", "1e20"], True),
        (["12/31/2023", "1/2/2024", "1/10/2024", "2/1/2024"], True),
        (["31.12.2023", "02.01.2024", "01.02.2024"], True),
        (["2024-01-01T12:00+05:00", "2024-01-01T08:00Z"], True),
        (["01/02/2024", "02/01/2024"], False),
        (["10", "9", "B", "a", "a ", "é"], False),
    ],
)
def test_labels_stay_as_typed_and_sort_by_meaning(write, labels, ordered):
    x = dtn.read(write("t.csv", as_csv([("i", "j"), *((label, "x") for label in labels[::-1])])), modes="i,j")
    assert (x.labels["i"], x.axes[0].ordered) == (labels, ordered)


def test_no_process_holds_every_label(write, group):
    numbers = np.random.default_rng(0).permutation(400)
    x = dtn.read(write("t.csv", as_csv([("i", "j"), *((f"u{n}", n) for n in numbers)])), modes="i,j")
    assert by_label(x) == {(f"u{n}", str(n)): 1 for n in numbers}
    assert all(len(axis.labels.block.offsets) < 1.3 * 400 / group.size for axis in x.axes)


def test_rows_left_out_are_counted_and_leave_no_label(write, group, caplog):
    path = write("t.csv", "i,j,v\na,x,1\n,y,1\nb, ,x\nNA,z,1\nc,w,NA\nd,w,oops\ne,w\nf,w,1,1\n")
    x = dtn.read(path, modes="i,j", value="v", na=["NA"], skip_bad_rows=True)
    assert (x.shape, by_label(x)) == ((1, 1), {("a", "x"): 1})
    said = ["3 rows that could not be read", "1 row with a missing value", "3 rows with an empty key"]
    assert caplog.messages == [f"left out {part}" for part in said if group.process == 0]


def test_columns_by_number(write):
    x = dtn.read(write("a.txt", "1\t2\t3\n5\t2\t4\n"), modes=[2, 1], value=3)
    assert (x.modes, by_label(x)) == (("mode1", "mode2"), {("2", "1"): 3, ("2", "5"): 4})
    path = write("b.csv", "src,port\na,80\n")
    with pytest.raises(dtn.InputError, match="line 1: this looks like a header"):
        dtn.read(path, modes="1,2")
    assert dtn.read(path, modes="1,2", header=True).labels == {"src": ["a"], "port": ["80"]}
    assert dtn.read(path, modes="1,2", header=False).nnz == 2


@pytest.mark.parametrize(
    "text",
    ["1,a,x|y\n2,b,z\n", "1|a|x,y\n2|b|z\n", "1   a  x\n2  b   y\n", "# edges\n# from\tto\n1\ta\n2\tb\n"],
)
def test_forms_without_a_header(write, text):
    assert by_label(dtn.read(write("t.txt", text), modes="1,2")) == {("1", "a"): 1, ("2", "b"): 1}


def test_joined_files_may_repeat_their_header(write, group, caplog):
    x = dtn.read(write("t.csv", "\ufeffi,j\r\nxi,j\r\n" * 3), modes="i,j")
    assert by_label(x) == {("xi", "j"): 3}
    assert caplog.messages == ["left out 2 rows equal to the header"] * (group.process == 0)


def test_intervals_without_rows_keep_their_place(write):
    times = ["2024-02-29T23:59:59.9", "2024-03-01 04:10+02:00", "1709258400.5", "3/1/2024 2:30\u202fAM"]
    path = write("t.csv", as_csv([("src", "time"), *(("a", time) for time in times), ("b", "")]))
    x = dtn.read(path, modes="src,time:1h", day_first=False)
    assert x.labels["time"] == ["2024-02-29T23:00", *(f"2024-03-01T0{hour}:00" for hour in range(3))]
    assert x.to_dense().tolist() == [[1, 0, 0, 3]]
    assert (x.axes[1].binning, x.axes[1].ordered) == ("1h", True)
    x = dtn.read(path, modes="time:hour,time:weekday,time:month", day_first=False)
    assert (x.shape, x.modes[0]) == ((24, 7, 12), "time:hour")
    assert by_label(x) == {("23", "Thu", "2"): 1, ("2", "Fri", "3"): 3}


def test_durations_are_seconds():
    spans = pa.array([1_500, 7_200_000], pa.duration("ms"))
    x = dtn.read(pa.table({"i": ["a", "a"], "t": spans}), modes="i,t:1h", value="t")
    assert x.to_dense().tolist() == [[1.5, 0, 7200]]


def test_a_number_that_means_missing_may_be_spelled_another_way(write):
    x = dtn.read(write("t.csv", "i,j,v\na,x,-999.0\nb,x,2\nNA,x,1\n"), value="v", na="NA,-999")
    assert by_label(x) == {("b", "x"): 2}


def test_folders_named_for_a_key_are_a_column(write, shared_path):
    for day in ("2024-01-02", "2024-01-01"):
        write(f"log/day={day}/part.parquet", partial(pq.write_table, pa.table({"user": ["a", None]})))
    assert dtn.read(shared_path / "log", modes="user,day:1d").to_dense().tolist() == [[1, 1]]


FILLER = 'i,j,v\n"two\nlines",5,1\n\n' + "a,5,1\n" * 96  # 100 lines


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (FILLER + "a,b,12 kg\n", {}, "t.csv, line 101: the value '12 kg' is not a number"),
        (FILLER + "a,b,\n", {}, "line 101: the value is empty"),
        (FILLER + "a,b", {}, "line 101: expected 3 fields, but found 2"),
        (FILLER + 'a,"b,1\n' + "a,b,1\n" * 200, {}, "line 101: a quote opens here and never closes"),
        (FILLER + '"a,b,1\nc,d,1\n"e,f,1\n', {}, "line 101: a quote opens here, and closes inside a cell"),
        ("i  j v\na  b 1\n a b x \n", {}, "line 3: the value 'x'"),
        (FILLER + "i,j,v\na,b,x\n", {}, "line 102: the value 'x'"),
        (FILLER.encode() + b"caf\xe9,b,1\n", {}, "line 101: this is not UTF-8"),
        (FILLER + "a,noon,1\n", {"modes": "i,j:1h"}, "line 101: 'noon' is not a time"),
        (FILLER + "a,1709258400000,1\n", {"modes": "i,j:1h"}, "line 101: .* milliseconds"),
        (FILLER + "a,1709258400,1\n", {"modes": "i,j:1s"}, "1,709,258,396 intervals"),
        ("i,j,v\na,01/02/2024,1\n", {"modes": "i,j:1d", "skip_bad_rows": True}, "line 2: .*--day-first"),
        ("i,j,v\na,45306.4,1\n", {"modes": "i,j:1d"}, "spreadsheet's day numbers"),
        ("i,j,v\na,45306.4,1\na,45308,1\n", {"modes": "i,j:1h"}, "spreadsheet's day numbers"),
        (
            "i,j,v\na,2019,1\na,2021,1\n",
            {"modes": "i,j:1y"},
            "every j falls in one interval; leave out ':1y'",
        ),
        ("i,j,v\na,1,1\na,7,1\n", {"modes": "i,j:month"}, "every j falls in one interval"),
        ("i,j,v\na,20240301,1\na,0,1\n", {"modes": "i,j:1y"}, "line 3: '0' is not a time"),
        ("i;j;v\na;b;1.234\n", {"skip_bad_rows": True}, "line 2: the value '1.234' reads two ways"),
        ("i;j;v\n" + "a;b;2\n" * 99 + "a;b;2.125\n", {}, "line 101: the value '2.125' reads two ways"),
        ('i,j,v\na,b,"1,234"\n', {}, "line 2: the value '1,234' reads two ways"),
        ("Title\ni;k;v\na;b;1\n", {}, "no column 'j'; its columns are i, k, v"),
        ("i,j,J ,v\na,b,c,1\n", {"modes": "i,J"}, "columns 2 and 3 .* both called"),
        ("i,j,v\na,b,1\n", {"modes": None, "value": None}, "--modes must name .*: i, j, v"),
        ("i,j,v\na,b,1\n", {"modes": "i"}, "2 to 32 modes"),
        ("i,j,v\na,b,1\n", {"modes": "i,i"}, "two are called 'i'"),
        ("i,j,v\na,b,1\n", {"modes": "i,j:5m"}, "unknown time interval '5m'"),
        ("i,j,v\na,b,1\n", {"value": None, "repeats": "mean"}, "needs --value"),
        ("i,j,v\na,b,1\n", {"index_base": 0}, "--index-base does not apply"),
        ("i,j,v\n", {}, "no usable rows"),
        ("", {}, "no rows"),
        (" \r ,", {"modes": None}, "no rows"),
        ("i,j,v\n".encode("utf-16-le"), {}, "not UTF-8"),
        (b"PAR1 and then nothing PAR1", {}, "damaged"),
    ],
    ids=lambda item: repr(item)[-16:],
)
def test_faults_name_their_cause(write, text, options, cause):
    with pytest.raises(dtn.InputError, match=cause):
        dtn.read(write("t.csv", text), **{"modes": "i,j", "value": "v", **options})


def test_tables_in_memory_must_agree(group):
    if group.size == 1:
        pytest.skip("needs several processes")
    with pytest.raises(dtn.InputError, match="differs between processes"):
        dtn.read(pa.table({"i": [group.process], "j": [1]}), modes="i,j")


def test_each_file_keeps_its_own_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("u,w,v\na,x,0.5\nb,x,1.125\n")
    (tmp_path / "b.csv").write_text("u;w;v\na;y;0,5\nb;y;2,125\n")
    for names in ("ab", "ba"):
        x = dtn.read([tmp_path / f"{name}.csv" for name in names], modes="u,w", value="v")
        assert x.to_dense().tolist() == [[0.5, 0.5], [1.125, 2.125]]


def test_dates_that_start_with_their_year_are_not_misread(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("u,t\na,2024030114\nb,2024030115\n")
    assert list(dtn.read(path, modes="u,t:1h").labels["t"]) == ["2024-03-01T14:00", "2024-03-01T15:00"]
    path.write_text("u,t\na,24/03/01\nb,24/03/02\n")
    with pytest.raises(dtn.InputError, match="may start with its year"):
        dtn.read(path, modes="u,t:1d")
    assert dtn.read(path, modes="u,t:1y", day_first=True).shape == (2, 2)
