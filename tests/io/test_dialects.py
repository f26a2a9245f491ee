"""Tables as people really save them give the clean table's tensor, or a question that an option settles."""

import csv
import gzip
import io
import json
import unicodedata
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sparse_samples import by_label, write_file

import dtn
from dtn.io import text_files
from dtn.io.tables import cells
from dtn.io.tables.syntax import Syntax

NUMBERED = {"modes": "1,2", "value": 3}
NAMED = {"modes": "u,i", "value": "v"}
CLEAN = {("ann", "x"): 1, ("bob", "y"): 2}


@pytest.fixture
def write(shared_path, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 211)
    return partial(write_file, shared_path)


def short(item):
    return repr(item)[:24]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('u1,"a;b",1\nu2,"c;d",2\n', NUMBERED, {("u1", "a;b"): 1, ("u2", "c;d"): 2}),
        ('u1,"a;b"\nu2,"c;d"\n', {"modes": "1,2"}, {("u1", "a;b"): 1, ("u2", "c;d"): 1}),
        ("1,A|B|C\n2,A|B\n3,C\n", {"modes": "1,2"}, {("1", "A|B|C"): 1, ("2", "A|B"): 1, ("3", "C"): 1}),
        ("1,A|B|C,4\n2,D|E|F,5\n", NUMBERED, {("1", "A|B|C"): 4, ("2", "D|E|F"): 5}),
        ("ann;x;1,0\nbob;y;2,0\n", NUMBERED, CLEAN),
        ("a,b\tx y\t1\nc,d\tz w\t2\n", {"modes": "1,2"}, {("a,b", "x y"): 1, ("c,d", "z w"): 1}),
        ('u\ti\n"big jo" smith\tx\nbig jo smith\tx\n', {"modes": "u,i"},
         {('"big jo" smith', "x"): 1, ("big jo smith", "x"): 1}),
        ("1::10::5::978300760\n2::a:b::3::978300761\n", NUMBERED, {("1", "10"): 5, ("2", "a:b"): 3}),
        ('u<>i<>v\n"a<>b"<>x<>1\n', {**NAMED, "delimiter": "<>"}, {("a<>b", "x"): 1}),
        ("u§i§v\nann§x§1\nbob§y§2\n", {**NAMED, "delimiter": "§"}, CLEAN),
        ('u, i, v\nann , "x, y" , 1\n', NAMED, {("ann", "x, y"): 1}),
        ('"u" "i" "v"\n"1" "ann" "x" 1\n"2" "bob" "y" 2\n', {"value": "v"}, CLEAN),
        ('"u" "i" "v"\n"1" "ann" "x" 1\n"2" "bob" "y" 2\n', {**NUMBERED, "header": True}, CLEAN),
        ("u\ti\tv\nr1\tann\tx\t1\nr2\tbob\ty\t2\n", NAMED, CLEAN),
        ("# u i v\nann x 1\nbob y 2\n", NAMED, CLEAN),
        (",Unnamed: 0,u,i,v\n0,0,ann,x,1\n1,1,bob,y,2\n", {"value": "v"}, CLEAN),
        ('u,i,v\nann,x,1\n\ufeff"U","i","v"\nbob,y,2\n', NAMED, CLEAN),
        ('"u","i","v"\n"ann","x",1\nNA,"x",5\n"bob","y",2\n"bob","z",NA\n', NAMED, CLEAN),
        ('"u","i"\n"NA",1\n"NA",1\nNA,1\n"a",NA\n', {"modes": "u,i"}, {("NA", "1"): 2}),
        ('u,i,v\n"\'=a",x,"-1,000.5"\n', NAMED, {("=a", "x"): -1000.5}),
        ("u,i\nJose\u0301,x\nJos\u00e9,x\n", {"modes": "u,i"}, {("Jos\u00e9", "x"): 2}),
        ("u;i;v\nann;x;1,234\nbob;y;0,5\n", NAMED, {("ann", "x"): 1.234, ("bob", "y"): 0.5}),
        ("u\ti\tv\nann\tx\t1.234\nbob\ty\t1.234.567\n", NAMED, {("ann", "x"): 1234, ("bob", "y"): 1234567}),
        ('u,i,v\nann,x,"1.000,5"\nbob,y,1.250\n', NAMED, {("ann", "x"): 1000.5, ("bob", "y"): 1250}),
        ("u,i,v\nann,x,1.250\nbob,y,2\n", NAMED, {("ann", "x"): 1.25, ("bob", "y"): 2}),
    ],
    ids=short,
)  # fmt: skip
def test_the_evidence_settles_the_dialect(write, text, options, expected):
    assert by_label(dtn.read(write("t.txt", text), **options)) == expected


DAILY, HOURLY = {"modes": "u,t:1d"}, {"modes": "u,t:1h"}


@pytest.mark.parametrize(
    ("text", "options", "question", "answer", "first_entry"),
    [
        ("1,A|B|C\n2,D|E|F\n", {"modes": "1,2"}, "--delimiter", {"delimiter": ","}, ("1", "A|B|C", 1)),
        ("1|a|x,y\n2|b|z,w\n", {"modes": "1,2"}, "--delimiter", {"delimiter": "|"}, ("1", "a", 1)),
        ("user,item\nann,x\nbob,y\n", {"modes": "1,2"}, "--header", {"header": True}, ("ann", "x", 1)),
        ("c1,c2\nu1,i1\nu2,i2\n", {"modes": "1,2"}, "--header", {"header": True}, ("u1", "i1", 1)),
        ("7,8,9\nu1,i1,3\nu2,i2,4\n", NUMBERED, "--header", {"header": True}, ("u1", "i1", 3)),
        ('"u" "i"\n"1" "a" "x"\n"2" "b" "y"\n', {"modes": "1,2"}, "--header", {"header": True},
         ("a", "x", 1)),
        ('u\ti\n"a"\tx\n"b" c\tx\n', {"modes": "u,i"}, "--no-quotes", {"quotes": False}, ('"a"', "x", 1)),
        ('u\ti\n"a\tx\nb\ty\n', {"modes": "u,i"}, "--no-quotes", {"quotes": False}, ('"a', "x", 1)),
        ('u\ti\n"a\tx\nb 12"\ty\n', {"modes": "u,i"}, "--no-quotes", {"quotes": False}, ('"a', "x", 1)),
        ("u;i;v\na;x;1,234\nb;x;12\nc;x;12,500\n", NAMED, "--decimal", {"decimal": "."}, ("a", "x", 1234)),
        ("u\ti\tv\na\tx\t1.234\nb\tx\t12\n", NAMED, "--decimal", {"decimal": ","}, ("a", "x", 1234)),
        ('u,i,v\na,x,1.250\nb,x,"1,5"\n', NAMED, "--decimal", {"decimal": "."}, ("a", "x", 1.25)),
        ("u,t\na,24/03/01 10:00\n", DAILY, "--time-format", {"time_format": "%y/%m/%d %H:%M"},
         ("a", "2024-03-01", 1)),
        ("u,t\na,23/03/01\nb,24/03/01\n", DAILY, "--day-first", {"day_first": True}, ("a", "2001-03-23", 1)),
        ("u,t\na,25/03/65\n", DAILY, "years in full", {"time_format": "%d/%m/%y"}, ("a", "2065-03-25", 1)),
        ("u,t\na,41000.375\nb,45352\n", HOURLY, "day numbers", {"time_format": "spreadsheet"},
         ("a", "2012-04-01T09:00", 1)),
        ("u,t\na,190301\nb,230301\nc,270301\n", DAILY, "--time-format", {"time_format": "%y%m%d"},
         ("a", "2019-03-01", 1)),
        ("u,t\na,36000\nb,72000\n", HOURLY, "'seconds'", {"time_format": "seconds"},
         ("a", "1970-01-01T10:00", 1)),
        ("u,t\na,1709258400000\n", DAILY, "--time-format", {"time_format": "milliseconds"},
         ("a", "2024-03-01", 1)),
        ("u,i\nNA,x\nNA,y\na,x\nb,x\n", {"modes": "u,i"}, "--na 'NA'", {"na": "NA"}, ("a", "x", 1)),
        ("u,i\nNULL,x\nNULL,x\na,x\n", {"modes": "u,i"}, "--na ''", {"na": ""}, ("NULL", "x", 2)),
        ("u,i\ncafé €,x\n".encode("cp1252"), {"modes": "u,i"}, "--encoding cp1252", {"encoding": "cp1252"},
         ("café €", "x", 1)),
        ("u,i,v\na,x,1\nTotal,x,1\nb,y,2\nTotal,y,2\nTotal,All,3\n", NAMED, "subtotals", {"na": "Total"},
         ("a", "x", 1)),
    ],
    ids=short,
)  # fmt: skip
def test_a_question_names_the_option_that_settles_it(write, text, options, question, answer, first_entry):
    path = write("t.txt", text)
    for skip in (False, True)[: 1 + ("1709" not in str(text))]:
        with pytest.raises(dtn.InputError, match=question):
            dtn.read(path, skip_bad_rows=skip, **options)
    key, value = min(by_label(dtn.read(path, **options, **answer)).items())
    assert (*key, value) == first_entry


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("u,i,v\nann,x,1\ni,u,v\ny,bob,2\n", {}, "line 3: the header comes again, in another order"),
        ("u,i,v\nann,x,1,5\nbob,y,2,5\n", {}, "line 2: expected 3 fields, but found 4"),
        ("# only a comment", {}, "no column 'u'"),
        (b"u::i::v\n1::\xff\xfe::3\n", {}, "line 2: this is not UTF-8"),
        (",,\n" * 1000 + "u,i,v\na,x,1\n", {}, "no row in its first 1,000 lines"),
        ("u,i,v\n", {"encoding": "klingon"}, "unknown encoding"),
        ("u,i,v\n", {"encoding": "hex"}, "unknown encoding"),
        (b"u,i,v\n\x81,x,1\n", {"encoding": "cp1252"}, "t.csv is not cp1252 text"),
        ("u,i,v\na,x,1\n".encode("utf-16")[:-1], {}, "t.csv is not utf-16 text"),
        ("u,i,v\n", {"delimiter": ""}, "the delimiter must be"),
        ("u,i,v\n", {"time_format": "days"}, "unknown time format"),
        ("u,i,v\n", {"time_format": "seconds"}, "applies only to a mode that is cut"),
    ],
    ids=short,
)
def test_refusals(write, text, options, cause):
    with pytest.raises(dtn.InputError, match=cause):
        dtn.read(write("t.csv", text), **NAMED, **options)


@pytest.mark.mpi
@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1252"])
def test_other_encodings_on_any_number_of_processes(write, encoding):
    rows = [(f"é{n}", str(n % 7)) for n in range(100)]
    data = "".join(f"{u}\t{i}\r\n" for u, i in [("ü", "i"), *rows]).encode(encoding)
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    for name, content in (("t.txt", data), ("t.txt.gz", gzip.compress(data))):
        assert by_label(dtn.read(write(name, content), modes="ü,i", **options)) == Counter(rows)


@pytest.mark.mpi
def test_each_files_total_is_left_out_with_a_line(write, group, caplog):
    rows = "u,t,v\n" + "".join(f"u{n},2024-03-01,{n}.5\n" for n in range(40)) + ",2024-03-01,100\n"
    paths = [
        write("a.csv", rows + "Grand Total,All,900\n,,\nSource: us,,\n"),
        write("b.csv", rows + "Total,2024-03-01,7\n"),
        write("c.csv", "u,t,v\nTotal,all,51\n" + "all,2024-03-01,1\n" * 50 + "u0,2024-03-01,1\n"),
    ]
    assert dtn.read(paths, modes="u,t:1d", value="v").sum() == 800 + 807 + 51
    said = [
        f"left out the last row of {paths[0]}",
        f"kept the last row of {paths[1]}",
        "left out the first row",
        "left out 3 rows",
    ]
    assert len(caplog.messages) == 4 * (group.process == 0)
    assert all(map(str.startswith, caplog.messages, said))
    assert dtn.read(write("d.csv", "u,i,v\na,x,1\nb,y,2\nTotal,All,3\n"), modes="u,i").sum() == 2
    assert dtn.read(write("f.csv", "u,i,v\nTotal,All,3\na,x,1\nb,y,2\n"), value="v").sum() == 3
    assert dtn.read(write("e.csv", "u,i,v\na,x,1\nb,y,2\nc,z,3\n"), value="v").sum() == 6


@pytest.mark.mpi
@pytest.mark.parametrize(
    "layout",
    [
        "{a}Total,x,30\n{b}",
        "{a}Total,x,10\n{b}",
        "{a}Total,x,20\n{b}",
        "{a}a,Total,10\n{b}b,Total,20\n,,30\n",
    ],
)
@pytest.mark.parametrize("block_bytes", [25, 211])  # with the smaller, each row is at an end of its batch
def test_totals_in_the_middle_are_questioned(write, layout, block_bytes, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", block_bytes)
    a, b = ("".join(f"{user},i{n},0.5\n" for n in range(count)) for user, count in (("a", 20), ("b", 40)))
    path = write("t.csv", "u,i,v\n" + layout.format(a=a, b=b))
    with pytest.raises(dtn.InputError, match="seems to hold totals.*--na 'Total'"):
        dtn.read(path, value="v")
    assert dtn.read(path, value="v", na="Total").sum() == 30
    assert dtn.read(path, value="v", na=[""]).sum() > 30
    assert (
        dtn.read(write("w.csv", f"u,i,v\n{a}all,x,7\nsum,x,0.5\nétotal,x,10\n{b}"), value="v").sum() == 47.5
    )


@pytest.mark.mpi
def test_each_file_must_show_its_own_order_of_day_and_month(write):
    paths = [
        write(f"{name}.csv", f"u,t\na,{day}\n") for name, day in (("a", "25/01/2024"), ("b", "01/26/2024"))
    ]
    assert dtn.read(paths, **DAILY).labels["t"] == ["2024-01-25", "2024-01-26"]
    with pytest.raises(dtn.InputError, match="c.csv, line 2: .*--day-first"):
        dtn.read([paths[0], write("c.csv", "u,t\na,02/03/2024\n")], **DAILY)


@pytest.mark.mpi
def test_a_rare_na_is_a_label_and_a_common_one_a_question(write):
    rows = "u,i\n" + "".join(f"u{n % 20},x\n" for n in range(100))
    assert "NA" in dtn.read(write("a.csv", rows + "NA,x\n" * 2), modes="u,i").labels["u"]
    with pytest.raises(dtn.InputError, match="commonest labels of u"):
        dtn.read(write("b.csv", "u,i\n" + "NA,x\n" * 3 + rows[4:] + "NA,x\n" * 3), modes="u,i")


@pytest.mark.parametrize("month", ["Mar 2024", "March 2024", "mar-2024", "03/2024", "Mar. 2024"])
def test_months_are_times(write, month):
    path = write("t.csv", f"u,t\na,{month}\na,Dec 2023\n")
    assert dtn.read(path, modes="u,t:1mo").to_dense().tolist() == [[1, 0, 0, 1]]
    assert dtn.read(path, modes="u,t").labels["t"] == ["Dec 2023", month]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_guarded_labels_come_back_as_they_were(tmp_path, suffix):
    labels = ["@bob", "+49 30", "'=1", "''-5", "'-5", "-5", "'tis", "NA", "a\tb\nc\td"]
    x = dtn.read({"=u": labels, "i": ["x"] * len(labels)}, modes="=u,i")
    for _ in range(2):
        dtn.write(x, path := tmp_path / f"t.{suffix}")
        x = dtn.read(path, value="value")
        assert (x.modes, x.labels[0]) == (("=u", "i"), sorted(labels))
    assert '"\'@bob"' in path.read_text()
    path.write_text('"u","i"\n"@bob","x"\n"\'@bob","x"\n')  # from a program that guards nothing
    assert dtn.read(path, modes="u,i").labels[0] == ["'@bob", "@bob"]


def test_new_data_is_read_as_the_fits_was(tmp_path, capsys, monkeypatch):
    from dtn.cli import anomalies, predict, recommend

    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.txt").write_bytes(
        "u~t~v\né~25/02/2024~1\né~02/03/2024~2\nb~02/03/2024~4\n".encode("cp1252")
    )
    x = dtn.read("t.txt", modes="u,t:1d", value="v", delimiter="~", encoding="cp1252")
    dtn.fit(x, 2, threads=1).save("m.h5")

    def printed(command, *arguments, **options):
        capsys.readouterr()
        command(tmp_path / "m.h5", *arguments, as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    for text in ("u~t~v\n~~\né~02/03/2024~2\n", "t;v;u\n02/03/2024;2;é\n ; ;\n", "u,t,v\né,2024-03-02,2\n"):
        (query := tmp_path / "q.txt").write_bytes(text.encode("cp1252"))
        (row,) = printed(predict.command, query)
        assert (row["key"], row["prediction"]) == ({"u": "é", "t": "2024-03-02"}, pytest.approx(2, abs=0.01))
        assert printed(recommend.command, "t", ["u=é"], 1, [query])[0]["key"] == {"t": "2024-02-25"}
        assert printed(anomalies.command, [query], top=1)[0]["key"]["t"].startswith("2024-0")
    query.write_text("who,when\né,02/25/2024\n")  # a file's own proof comes before the fit's
    (row,) = printed(predict.command, query, encoding="utf-8", modes="who,when")
    assert row["key"] == {"u": "é", "t": "2024-02-25"}


def test_columns_of_numbers_stay_a_table_for_new_data(tmp_path):
    from dtn.cli.data import read_like_fit
    from dtn.cli.reading import Reader

    (path := tmp_path / "u.data").write_text("196\t242\t3\t881250949\n186\t302\t4\t891717742\n")
    model = dtn.fit(x := dtn.read(path, **NUMBERED), 1, threads=1, max_sweeps=1).factorization
    assert by_label(read_like_fit(Reader({}), [path], model)) == by_label(x)
    dtn.write(x, tmp_path / "x.tns")
    assert by_label(read_like_fit(Reader({}), [tmp_path / "x.tns"], model)) == by_label(x)


@pytest.mark.mpi
@pytest.mark.parametrize("labels", [["a\nb", 'say "x"', "", "7"], ["plain\n" * 900, "x"], ["\n", ",", "\n,"]])
def test_large_blocks_are_cut_outside_quotes(write, monkeypatch, labels):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 9001)  # larger than the tail that is tried first
    picks = np.random.default_rng(0).integers(len(labels), size=(30_000 // len(max(labels, key=len)), 2))
    rows = [(labels[u], f"{labels[i]}.") for u, i in picks]
    csv.writer(text := io.StringIO()).writerows([("u", "i"), *rows])
    paths = [write("a.csv", text.getvalue()), write("b.csv", "u,i")]
    assert by_label(dtn.read(paths, modes="u,i")) == Counter(row for row in rows if row[0].strip())


@pytest.mark.mpi
@pytest.mark.parametrize(
    "rows",
    [
        "d,a,1 d,about,1 d,all,2 d,be,5 d,cat,1",
        "d,a,1 d,about,1 d,after,2 d,all,4 d,be,5 d,cat,1",
        "d,all,2 d,be,3 d,cat,1",
        "d,BP,1 d,Eni,2 d,Total,3 d,Shell,7",
        "d,a,4000 d,b,3000 d,c,3000 d,Total,10001 d,e,7",
        " ".join(f"{group},g{n},{n + 0.5}" for n in range(30) for group in ("AML", "ALL")),
        " ".join(f"{group},g{n},{n * 100}" for n in range(30) for group in ("ALL", "AML")),
    ],
    ids=short,
)
def test_a_real_label_may_add_up_others_by_chance(write, rows):
    x = dtn.read(write("t.csv", "\n".join(["u,i,v", *rows.split()])), value="v")
    assert x.nnz == len(rows.split())


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,x,1 a,y,2 a,Total,3 b,x,1 b,y,1 b,Total,2", "2 rows with 'Total' as i.*--na 'Total'"),
        ("a,x,1 a,y,2 a,z,2 Subtotal,z,5 b,x,9", "1 row with 'Subtotal' as u"),
        ("a,x,700 a,y,800 a,all,1500 b,x,9", "1 row with 'all' as i"),
        ("All,x,3 F,x,1 M,x,2 All,y,9 F,y,4 M,y,5 All,z,2 F,z,2", "3 rows with 'All' as u"),
        ("a,x,1 a,y,2 a,All,3 All,x,1 All,y,7 All,All,8 b,x,4 b,y,5 b,All,9", "as i.*delete them"),
    ],
    ids=short,
)  # fmt: skip
def test_a_refusal_of_totals_names_the_rows_and_a_safe_cure(write, rows, cause):
    with pytest.raises(dtn.InputError, match=f"seems to hold totals.*{cause}"):
        dtn.read(write("t.csv", "\n".join(["u,i,v", *rows.split()])), value="v")


def test_a_doubtful_total_is_kept_with_a_line(write, caplog):
    assert dtn.read(write("t.csv", "u,i,v\na,x,1\na,y,2\na,all,3\nb,x,9\n"), value="v").sum() == 15
    assert "kept 1 row with 'all' as i" in caplog.text


@pytest.mark.mpi
def test_a_total_in_a_frame():
    import polars

    frame = polars.DataFrame({"u": ["a", "b", "All"], "i": ["x", "y", "All"], "v": [1, 2, 3]})
    assert dtn.read(frame.with_columns(polars.col("u").cast(polars.Categorical)), value="v").sum() == 3


@pytest.mark.mpi
def test_a_label_is_found_as_other_programs_spell_it():
    import xarray

    coords = {
        "time": [4.0, 4.5],
        "who": ["Jose\u0301", "007"],
        "when": np.array(["2024-03-01T10:00", "2024-03-02"], "M8[ns]"),
    }
    model = dtn.fit(
        xarray.DataArray(np.arange(1.0, 3)[:, None, None] * np.ones((2, 2)), coords), 1, threads=1
    )
    query = {"time": [4, "4", 4.5, 4], "who": ["Jos\u00e9"] * 3 + ["7"], "when": ["2024-03-01 10:00:00"] * 4}
    np.testing.assert_allclose(model.predict(query, unknown="empty"), [1, 1, 2, np.nan])
    assert model.predict({"time": 4, "who": "007", "when": "2024-03-02"}) == pytest.approx([1])


@settings(max_examples=100)
@given(st.text('ab,""\n\r ', max_size=200), st.booleans())
def test_rows_end_where_the_standard_library_ends_them(text, inside):
    opening = '"' * inside
    lines, ends, read = io.StringIO(opening + text + "\n", newline=""), set(), -len(opening)

    def counted():
        nonlocal read
        for line in lines:
            read += len(line)
            yield line
        read = None  # the reader asks for more only inside quotes, or when it is done

    for _ in csv.reader(counted()):
        ends.add(read)
    data = (text + "\n").encode()
    found, left_open = Syntax(",").row_ends(data, inside)
    assert {end for end in found.tolist() if data[end - 1 : end + 1] != b"\r\n"} == ends - {None}
    assert left_open == (None in ends)


LABELS = st.one_of(
    st.builds("{}{}".format, st.sampled_from(["", "a", "bc", "customer"]), st.integers(0, 999)),
    st.text("ab7é,;|:\t\n \"'=#", min_size=1, max_size=6).filter(lambda text: text == text.strip()),
)


@st.composite
def saved_tables(draw):
    """Rows, the file that holds them in a random dialect, and the options that state that dialect."""
    rows = draw(st.lists(st.tuples(LABELS, LABELS, st.integers(-(10**7), 10**7)), min_size=1, max_size=12))
    rows = [(u, i, number / draw(st.sampled_from([1, 10, 1000]))) for u, i, number in rows]
    delimiter = draw(st.sampled_from([",", ";", "\t", "|", "::", " "]))
    mark, grouping = draw(st.sampled_from([".", ","] if delimiter in ";\t" else ["."])), draw(st.booleans())
    header, quote_all = draw(st.booleans()), draw(st.booleans())

    def cell(text, always=False):
        needed = any(character in text for character in f'{delimiter}"\n#')
        return '"' + text.replace('"', '""') + '"' if always or needed else text

    def number(value):
        text = format(value, ",.3f" if grouping and delimiter != " " else ".3f").rstrip("0").rstrip(".")
        return cell(text.translate(str.maketrans(".,", ",.")) if mark == "," else text)

    def label(text):  # a quoted apostrophe before a formula is taken as a guard
        return cell("'" + text if text.lstrip("'").lstrip()[:1] == "=" else text, quote_all or "=" in text)

    rows = [
        row for row in rows if not any(t.startswith("'") and t.lstrip("'")[:1].isspace() for t in row[:2])
    ]
    lines = [delimiter.join([label(u), label(i), number(value)]) for u, i, value in rows]
    if header:
        titles = draw(st.sampled_from([[], ["Sales, by user"], ["Report", delimiter * 2]]))
        lines[:0] = [*titles, delimiter.join(cell(name, quote_all) for name in "uiv")]
    text = "".join(line + draw(st.sampled_from(["\n", "\r\n", "\n\n"])) for line in lines)
    text = unicodedata.normalize(draw(st.sampled_from(["NFC", "NFD"])), text)
    data = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    stated = {"delimiter": delimiter, "decimal": mark, "header": header, "quotes": True}
    return rows, data, NAMED if header else NUMBERED, stated


@settings(max_examples=60)
@given(table=saved_tables())
def test_a_random_table_in_a_random_dialect_is_never_misread(tmp_path_factory, table):
    rows, data, columns, stated = table
    (path := tmp_path_factory.getbasetemp() / "random.txt").write_bytes(data)
    expected = Counter()
    for u, i, value in rows:
        expected[u, i] += value
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "_PROBED_ROWS", 8)  # so that some columns count as having few repeats
        try:
            x = dtn.read(path, **columns)
        except dtn.InputError as error:
            if not rows:
                return
            assert any(f"--{name}" in str(error) for name in stated)
            x = dtn.read(path, **columns, **stated)
    assert by_label(x) == pytest.approx(dict(expected))
