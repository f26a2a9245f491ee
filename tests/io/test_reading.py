"""Tables in memory, times, the command line, and fuzzing of the parsers, on one process."""

import csv
import datetime as dt
import io
import json
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sparse_samples import by_label, held

import dtn
from dtn.io import arrow, text_files
from dtn.io.tables.intervals import bin_labels
from dtn.io.tables.reading import scan_labels
from dtn.io.tables.timestamps import Calendar


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """`dtn.read` of some text, in small blocks."""
    folder = tmp_path_factory.mktemp("fuzz")

    def read(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(text_files, "BLOCK_BYTES", 23)
            return dtn.read(folder / name, **options)

    return read


@pytest.mark.parametrize("make", [dict, pa.table, pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_tables_in_memory(make):
    table = {
        "user": ["b", "a", None, "b"],
        "item": [10, 9, 1, 10],
        "day": [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 1, 5), None, dt.datetime(2024, 1, 2)],
        "amount": [Decimal("1.5"), None, Decimal(1), Decimal(2)],
    }
    x = dtn.read(make(table), modes=["user", "item", "day"], value="amount")
    expected = {("b", "10", "2024-01-02"): 3.5, ("a", "9", "2024-01-01 05:00:00"): np.nan}
    assert by_label(x) == pytest.approx(expected, nan_ok=True)
    assert dtn.read(make(table), modes=["item", "day:12h"]).to_dense().tolist() == [[1, 0, 0], [0, 0, 2]]


def test_what_pandas_columns_may_hold():
    frame = pd.DataFrame(
        {
            "id": [1e15, np.nan, 7.0],
            "mixed": [1, "a", 2.5],
            "kind": pd.Categorical(["x", "x", "y"], ["unused", "x", "y"]),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "time": pd.date_range("2024-01-01", periods=3, freq="h", tz="Asia/Tokyo"),
            "clicked": [True, True, False],
            "ignored": [object()] * 3,
        },
        index=pd.Index(["p", "q", "r"], name="key"),
    )
    x = dtn.read(frame, modes="key,id,mixed,kind,month,time:hour", value="clicked")
    assert by_label(x) == {
        ("p", "1000000000000000", "1", "x", "2024-01", "15"): 1,
        ("r", "7", "2.5", "y", "2024-03", "17"): 0,
    }
    assert x.labels["kind"] == ["x", "y"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [([1j, 2j], "complex"), ([[1], [2]], "holds list"), (["1", "x"], "row 2: the value 'x'")],
)
def test_columns_that_are_no_values(values, cause):
    with pytest.raises(dtn.InputError, match=cause):
        dtn.read(pd.DataFrame({"i": [1, 2], "j": [1, 2], "v": values}), value="v")


@settings(max_examples=60)
@given(
    st.datetimes(dt.datetime(1970, 1, 1), dt.datetime(2029, 12, 31)),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%S.%f123Z",
            "%Y/%m/%d %H:%M:%S",
            "%d.%m.%Y %H:%M:%S",
            "%d/%m/%y %I:%M:%S %p",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%B %d, %Y %H:%M:%S",
            "%d/%b/%Y:%H:%M:%S %z",
            "%Y%m%dT%H%M%S%z",
        ]
    ),
)
def test_times_equal_the_standard_librarys(time, spelling):
    time = time.replace(tzinfo=dt.timezone(-dt.timedelta(minutes=210)) if "%z" in spelling else dt.UTC)
    seconds = Calendar(day_first=True).seconds(arrow.from_texts([time.strftime(spelling), "2023-02-30"]))
    np.testing.assert_array_equal(seconds, [time.replace(microsecond=0).timestamp(), np.nan])


@pytest.mark.parametrize(
    ("binning", "label"),
    [
        ("10s", "1969-12-31T23:59:50"),
        ("15min", "1969-12-31T23:45"),
        ("1d", "1969-12-31"),
        ("1w", "1969-12-29"),
        ("3mo", "1969-10"),
        ("1y", "1969"),
        ("weekday", "Wed"),
        ("month", "12"),
        ("hour", "23"),
    ],
)
def test_bins(binning, label):
    assert bin_labels(["1969-12-31 23:59:59.5", label, "never"], binning) == [label, label, None]


def test_the_first_rows_settle_what_reads_two_ways(read):
    x = read("t.csv", "i;t;v\na;13/02/2024;2,5\na;01/02/2024;1.234\n", modes="i,t:1mo", value="v")
    assert by_label(x) == {("a", "2024-02"): 1236.5}
    assert read("t.csv", "i,t\na,20240229\na,20240301\n", modes="i,t:1d").shape == (1, 2)
    assert read("t.csv", "i;j;v\na;b;1.234\n", value="v", decimal=".").sum() == 1.234


def test_labels_for_a_query(read, tmp_path):
    axes = read("t.csv", "who,when\na,2024-01-01\n", modes="who,when:1h").axes
    (tmp_path / "q.csv").write_text("When;Who\n2024-01-01 10:59;007\n;b\n")
    batches = []
    scan_labels(tmp_path / "q.csv", axes, batches.append, {})
    assert [list(map(list, batch)) for batch in batches] == [[["007", "b"], ["2024-01-01T10:00", ""]]]


@settings(max_examples=100)
@given(
    st.dictionaries(
        st.tuples(st.integers(1, 2**63 - 2), st.integers(1, 9)),
        st.tuples(
            st.floats(), st.sampled_from(["{!r}", "{:.16e}", "{:.7g}", "{:.3f}", "{:.14f}", "{:+.0f}"])
        ),
        min_size=1,
    ),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n", "\n#\n"]),
)
def test_coordinate_text_reads_as_python_would(read, entries, space, end):
    spelt = {key: form.format(value) for key, (value, form) in entries.items()}
    x = read("x.tns", end.join(f"{i}{space}{j}{space}{text}" for (i, j), text in spelt.items()))
    np.testing.assert_equal(held(x), {(i - 1, j - 1): float(text) for (i, j), text in spelt.items()})


@settings(max_examples=100)
@given(
    st.lists(st.tuples(*[st.text('ab7é\ufeff",;\t\r\n ', min_size=1).filter(str.strip)] * 2), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_tables_read_as_they_were_written(read, rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("i", "j"), *rows])
    assert by_label(read("t.csv", text.getvalue(), modes="i,j", quotes=True)) == Counter(rows)


@settings(max_examples=40)
@given(st.sampled_from(["", "customer-é"]), st.lists(st.text("ab\0é", min_size=1, max_size=9), min_size=1))
def test_labels_are_told_apart_and_sorted_whatever_their_length(start, ends):
    labels = [start + end for end in ends]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dtn.io.tables.frames.BATCH_ROWS", 3)
        patch.setattr("dtn.io.tables.reading.WAITING_ROWS", 3)
        x = dtn.read({"i": labels, "j": [0] * len(labels)}, modes="i,j")
    assert list(zip(x.labels["i"], x.values, strict=True)) == sorted(Counter(labels).items())


PIECES = [
    *(bytes([byte]) for byte in b'012 \t\n\r,;.-e#%"/:\0\xff\x0c'),
    b"1 1 1\n",
    b"a,1,1\n",
    b"9" * 19,
    b"nan",
]


@settings(max_examples=400)
@given(
    st.sampled_from(
        [
            ("x.tns", b"", {}),
            ("x.tns", b"1 1 1\n", {}),
            ("x.tns", b"sptensor\n2\n3 3\n", {}),
            ("t.csv", b"", {"modes": "1,2"}),
            ("t.csv", b"i,j,v\n", {"modes": "i,j", "value": "v"}),
            ("t.csv", b"i;j\n", {"modes": "i,j:month"}),
        ]
    ),
    st.lists(st.sampled_from(PIECES), max_size=30),
    st.booleans(),
)
def test_any_bytes_give_a_sound_tensor_or_an_input_error(read, case, pieces, skip):
    name, start, options = case
    try:
        x = read(name, start + b"".join(pieces), skip_bad_rows=skip, **options)
    except dtn.InputError as error:
        assert name in str(error)
    else:
        assert all(0 <= p < size for key in held(x) for p, size in zip(key, x.shape, strict=True))


def test_the_command_line(run_dtn, tmp_path):
    (tmp_path / "t.csv").write_text("a,t,v\nx,0,9\nNA,0,1\ny,7200,16\ny,7201,bad\n")
    options = ["--modes", "a,t:1h", "--value", "v", "--na", "NA", "--transform", "sqrt", "--json"]
    refused = run_dtn("info", "t.csv", *options, processes=3, status=2)
    assert refused.stderr.count("t.csv, line 5") == 1
    assert "Traceback" not in refused.stderr
    done = run_dtn("info", "t.csv", *options, "--skip-bad-rows", program=("-X", "importtime", "-m", "dtn"))
    assert (json.loads(done.stdout)["shape"], json.loads(done.stdout)["norm"]) == ([2, 3], 5)
    assert "pandas.core" not in done.stderr
