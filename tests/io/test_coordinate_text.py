"""Coordinate text, its label files and compression. Small blocks put cuts everywhere."""

import bz2
import gzip
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from sparse_samples import held, write_file

import dtn
from dtn.io import text_files

pytestmark = pytest.mark.mpi

CLEAN = {(0, 0, 0): 1.5, (1, 2, 0): -2.0}
COMPRESSORS = {"gzip": gzip.compress, "bz2": bz2.compress, "zstd": lambda b: pa.compress(b, "zstd", True)}


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_BYTES", 97)
        yield


@pytest.fixture
def write(shared_path):
    return partial(write_file, shared_path)


def numbered(count):
    return "".join(f"{k + 1} {k % 7 + 1} {k}\n" for k in range(count))


@pytest.mark.parametrize(
    "text",
    [
        "1 1 1 1.5\n2 3 1 -2\n",
        "2 3 1 -2\n1 1 1 1\n1 1 1 .5",
        "\ufeff# note\r\n1 1 1 1.5 \r\n\r\n  # indented\r\n\t2\t3   1 -2.\r\n",
        "1 1 1 1.5\r2 3 1 -2\r",
        "1 1 1 +1.5e0 # note\n% note\n// note\n2 3 1 -2000000000000000000E-18#\n",
        "1.000000000000000000e+00 1.0 1 1.5\n2 3.0 1e0 -2\n",
        "# MLIR\n3 2\n2 3 1\n1 1 1 1.5\n2 3 1 -2\n",
        "sptensor\n3 \n2 3 1 \n2 \n1 1 1 1.5000000000000000e+000\n2 3 1 -2\n",
        "sptensor\n3\n2 3 1\n2\n0 0 0 1.5\n1 2 0 -2\n",
        "// GenTen\nsptensor indices-start-at-one\n3\n2 3 1\n2\n1 1 1 1.5\n2 3 1 -2\n",
    ],
)
def test_layouts(write, text):
    x = dtn.read(write("x.txt", text))
    assert (x.shape, held(x)) == ((2, 3, 1), CLEAN)
    assert x.read_seconds > 0


def test_one_zero_makes_the_whole_file_zero_based(write, group, caplog):
    x = dtn.read(write("x.tns", "1 1 1 1\n2 2 0 5\n"))
    assert (x.shape, x.labels["mode1"]) == ((3, 3, 2), ["0", "1", "2"])
    assert caplog.text.count("start at 0") == (group.process == 0)


def test_a_stated_base_and_shape(write):
    path = write("x.tns", "1 2 7\n")
    assert held(dtn.read(path, index_base=0)) == {(1, 2): 7}
    assert dtn.read(path, shape=(6, 6), modes=["a", "b"]).labels["b"] == list("123456")
    assert held(dtn.read(write("y.tns", "sptensor indices-start-at-zero\n2\n3 3\n1\n1 2 7\n"))) == {(1, 2): 7}
    assert dtn.read(write("z.tns", "# dtn shape 5 4\n1 2 7\n")).shape == (5, 4)


def test_large_indices_and_order(write):
    for top in (2**32, 2**32 + 1, 2**63 - 2):
        x = dtn.read(write(f"{top}.tns", f"{'1 ' * 12}3\n{f'{top} ' * 12}4\n"))
        assert held(x) == {(0,) * 12: 3, (top - 1,) * 12: 4}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (numbered(60) + "1 x 1", "line 61: the index 'x'"),
        (numbered(60).replace("\n", "\r\n") + "1 1 1,5\r\n", "line 61: the value '1,5'"),
        (numbered(60) + "# note\n\n1 1", "line 63: expected 2 indices and a value, but found 2"),
        ("1 1 1\n1 1 1 1\n", "line 2: expected 2 indices"),
        ("1 1 1\n1 -1 1\n", "line 2: the index -1 is below"),
        ("1 1 1\n1 1.5 1\n", "line 2: the index '1.5'"),
        (f"1 1 1\n1 {2**64 + 1} 1\n", "line 2: the index 18446744073709551617 of mode 2 is outside"),
        ("x 1 1 1\n", "line 1: the index 'x'"),
        ("2 2\n2 2\n1 1 1\n1 3 1\n", r"line 4: the index 3 of mode 2 is outside the shape \(2, 2\)"),
        ("sptensor\n2\n2 2\n2\n2 1 1\n0 1 1\n", "line 5: the index 2 .* as indices start at 0"),
        ("sptensor\n2\n2 2\n3\n1 1 1\n", "promises 3 nonzeros, but 1 follow"),
        (f"sptensor\n2\n2 2\n{10**15}\n1 1 1\n", "needs .* of memory"),
        ("sptensor\n3\n2 2\n1\n", "line 3: the header should give 3 sizes"),
        ("1 " * 40, "2 to 32 modes, not 39"),
        ("# nothing\n", "holds no entries"),
        ("", "holds no entries"),
    ],
    ids=lambda text: text[-12:],
)
def test_faults_give_the_file_and_line(write, text, cause):
    with pytest.raises(dtn.InputError, match=f"bad.tns.*{cause}"):
        dtn.read(write("bad.tns", text))


def test_a_line_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_BYTES", 500)
    with pytest.raises(dtn.InputError, match="line 2: a row may be at most"):
        dtn.read(write("x.tns", "1 1 1\n1 1 " + "1" * 2000))


def test_bad_lines_can_be_skipped(write, group, caplog):
    x = dtn.read(write("x.tns", "1 1 1 1.5\n9 9 9 x\n1 1\n2 3 1 -2\n"), skip_bad_rows=True)
    assert (x.shape, held(x)) == ((2, 3, 1), CLEAN)
    assert ("left out 2 rows" in caplog.text) == (group.process == 0)


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_compression(write, codec):
    text = (numbered(80) + "1 1 9\n").encode()
    packed = COMPRESSORS[codec](text[:301]) + COMPRESSORS[codec](text[301:])  # as parallel compressors write
    x = dtn.read(write("x.dat", packed), repeats="last")
    assert held(x) == {(k, k % 7): k or 9 for k in range(80)}
    with pytest.raises(dtn.InputError, match="cut.dat.*cut off"):
        dtn.read(write("cut.dat", packed[:-20]))
    with pytest.raises(dtn.InputError, match="bad.dat, line 82"):
        dtn.read(write("bad.dat", COMPRESSORS[codec](text + b"1 x 1\n")))


def test_many_files_in_their_order(write):
    paths = [write(f"{k}.tns", gzip.compress(f"1 1 {k}\n2 {k + 1} 1\n".encode())) for k in range(4)]
    x = dtn.read([*paths, write("none.tns", ""), write("end.tns", "1 1 8\n")], repeats="last")
    assert held(x) == {(0, 0): 8, **{(1, k): 1 for k in range(4)}}
    with pytest.raises(dtn.InputError, match="differ in their modes"):
        dtn.read([paths[0], write("other.tns", "1 1 1 1\n")])


def test_transforms_follow_combining(write):
    path = write("x.tns", "1 1 1\n1 1 8\n2 2 0\n1 2 nan\n")
    for name, summed, averaged in (
        ("sqrt", 3, 4.5**0.5),
        ("log1p", np.log(10), np.log(5.5)),
        ("binary", 1, 1),
    ):
        x = dtn.read(path, transform=name)
        assert held(x) == pytest.approx({(0, 0): summed, (0, 1): np.nan, (1, 1): 0}, nan_ok=True)
        assert held(x.known()) == pytest.approx({(0, 0): averaged, (1, 1): 0})
    with pytest.raises(dtn.InputError, match="sqrt cannot take the value -4"):
        dtn.read(write("y.tns", "1 1 1\n2 2 -4\n"), transform="sqrt")


def test_label_files(write):
    names = [f"é {k}" for k in range(65)]
    write("x.mode1.map.gz", gzip.compress("\r\n".join(names).encode()))
    write("mode-2-days.map", "".join(f"2024-01-0{k}\n" for k in range(1, 8)) + "\n")
    x = dtn.read(write("x.tns.gz", gzip.compress(numbered(60).encode())))
    assert (x.shape, x.labels["mode1"], x.labels["mode2"][6]) == ((65, 7), names, "2024-01-07")
    assert [axis.ordered for axis in x.axes] == [False, True]


def test_label_files_that_do_not_fit(write):
    write("x.mode1.map", "a\nb\na\n")
    assert dtn.read(write("x.tns", numbered(3))).labels["mode1"] == ["1", "2", "3"]
    with pytest.raises(dtn.InputError, match="x.mode1.map has 3 labels"):
        dtn.read(write("x.txt", numbered(4)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"na": ["NA"]}, "--na does not apply"),
        ({"repeats": "max"}, "'sum', 'mean', 'last'"),
        ({"transform": "log"}, "log1p"),
        ({"index_base": 2}, "index base"),
        ({"shape": (1, 1, 1)}, "does not fit the 2 modes"),
        ({"modes": ["a"]}, "2 different names"),
    ],
)
def test_bad_options(write, options, cause):
    with pytest.raises(dtn.InputError, match=cause):
        dtn.read(write("x.tns", "1 1 1\n"), **options)


def test_missing_file(shared_path):
    with pytest.raises(dtn.InputError, match="none.tns does not exist"):
        dtn.read(shared_path / "none.tns")
