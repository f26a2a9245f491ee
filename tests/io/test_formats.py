"""Tensors in files: those that other libraries write, and those that we write for them."""

import gzip
import struct
from dataclasses import replace

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import dtn
from dtn.io import sinks, text_files, writers
from dtn.io.formats.native import write_tensor
from dtn.kernels import sizes
from dtn.parallel.launch import local
from dtn.tensors.labels import TextLabels

RANDOM = np.random.default_rng(0)
ARRAY = RANDOM.normal(size=(5, 4, 3)) * (RANDOM.random((5, 4, 3)) < 0.4)
ARRAY[-1] = 0  # a last slice that coordinates alone would lose
MATRIX = ARRAY.reshape(10, 6)
CODES = ["007", "NA", "a,b", " é ", "zero"]


def sparse_of(array, **options):
    return dtn.SparseTensor(np.argwhere(array), array[array != 0], array.shape, **options)


def with_labels(x):
    mine = x.group.share(len(CODES))
    labels = TextLabels.from_texts(CODES[mine.start : mine.stop], x.group)
    x.axes = (replace(x.axes[0], name="code", labels=labels), *x.axes[1:])
    return x


@pytest.fixture
def made(group, shared_path):
    """A file that process 0 writes."""

    def make(name, write):
        if group.process == 0:
            write(shared_path / name)
        group.sum(0)
        return shared_path / name

    return make


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sinks, "ROWS", 4)
    monkeypatch.setattr(writers, "ROWS", 1)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 64)


@pytest.mark.mpi
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("make", "suffix"),
    [
        *(
            (sparse_of, suffix)
            for suffix in ("h5", "tns", "tns.gz", "tns.bz2", "txt", "bin", "mat", "npy", "npz")
        ),
        *((dtn.DenseTensor, suffix) for suffix in ("h5", "tns.zst", "txt", "txt.gz", "mat", "npy", "npz")),
    ],
)
def test_a_round_trip_keeps_values_and_labels_and_gives_the_same_file(group, shared_path, make, suffix):
    dtn.write(with_labels(make(ARRAY)), path := shared_path / f"x.{suffix}")
    x = dtn.read(path)
    assert np.array_equal(x.to_dense(), ARRAY) and x.labels[0] == CODES
    if suffix in ("tns", "txt", "bin", "npy", "npz") and group.process == 0:
        dtn.write(make(ARRAY, comm=local()), alone := shared_path / f"alone.{suffix}")
        assert alone.read_bytes() == path.read_bytes()


@pytest.mark.mpi
@pytest.mark.parametrize("suffix", ["h5", "tns"])
@pytest.mark.parametrize("entries", [2, 500])  # with two, a third process holds none and owns no row
@pytest.mark.parametrize("factor", [1, 1 << 30])  # the fit of a large tensor also recodes its values
def test_a_tensor_is_written_as_it_was_before_a_fit(shared_path, suffix, entries, factor):
    rng, array = np.random.default_rng(0), np.zeros((30, 20, 10))
    array.flat[rng.choice(array.size, entries, replace=False)] = rng.integers(1, 5, entries) / 3
    x = sparse_of(array)
    with sizes.pretending(factor, most_in_16_bits=1 << 16):
        dtn.fit(x, 2, max_sweeps=2)
    dtn.write(x, path := shared_path / f"x.{suffix}")
    assert np.array_equal(dtn.read(path).to_dense(), array)


@pytest.mark.mpi
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_has_a_row_for_each_entry_in_order(shared_path, suffix):
    from pyarrow import csv, parquet

    dtn.write(with_labels(sparse_of(ARRAY)), path := shared_path / f"x.{suffix}")
    table = (csv.read_csv(path) if suffix == "csv" else parquet.ParquetFile(path).read()).to_pydict()
    i, j, k = np.argwhere(ARRAY).T.tolist()
    assert table == {"code": [CODES[n] for n in i], "mode2": j, "mode3": k, "value": ARRAY[i, j, k].tolist()}


@pytest.mark.mpi
@pytest.mark.parametrize("suffix", ["h5", "bin", "npz", "tns", "txt", "mat"])
@pytest.mark.parametrize("coords", [[], [[0, 0, 0], [2**40 - 1, 2**32 - 1, 1]]])
def test_huge_shapes_and_empty_tensors_survive(shared_path, suffix, coords):
    shape = (2**40, 2**32, 2)
    dtn.write(dtn.SparseTensor(coords, [3, 4][: len(coords)], shape), shared_path / f"x.{suffix}")
    x = dtn.read(shared_path / f"x.{suffix}")
    assert x.shape == shape and x.norm() == 5 * bool(coords)
    assert sorted(x.group.concatenate(np.column_stack(x.columns)).tolist()) == coords


@pytest.mark.mpi
def test_our_binary_keeps_axes_observations_and_types(group, shared_path):
    x = dtn.SparseTensor([[4, 0], [0, 1], [4, 0], [1, 1], [2, 0]], [1, 0, 2, np.nan, 7], (5, 2))
    x.axes = (with_labels(x).axes[0], replace(x.axes[1], ordered=True, binning="1h"))
    dtn.write(x, shared_path / "x.h5")
    for comm in (group, local()):
        y = dtn.read(shared_path / "x.h5", comm=comm)
        assert (y.modes, y.repeats, y.axes[1]) == (("code", "mode2"), 1, x.axes[1])
        assert (y.to_dense()[4, 0], y.known().to_dense()[4, 0], y.known().nnz) == (3, 1.5, 3)
    with pytest.raises(dtn.InputError, match="were combined"):
        dtn.read(shared_path / "x.h5", repeats="last")
    for name in ("x.h5", "x.npy"):
        dtn.write(np.ones((3, 2), ">u2"), shared_path / name)
        assert dtn.read(shared_path / name).block.dtype == np.uint16


@pytest.mark.mpi
def test_a_checkpoints_copy_gives_each_process_its_own_entries(shared_path):
    coords = np.argwhere(ARRAY)
    x = dtn.SparseTensor(coords[::-1], ARRAY[ARRAY != 0][::-1], ARRAY.shape)
    write_tensor(x, shared_path / "x.h5", origin={"file": "x.tns"})
    back, alone = dtn.read(shared_path / "x.h5"), dtn.read(shared_path / "x.h5", comm=local())
    assert all(map(np.array_equal, [*back.columns, back.values], [*x.columns, x.values]))
    assert np.array_equal(np.column_stack(alone.columns), coords)
    assert np.array_equal(alone.values, ARRAY[ARRAY != 0])


def test_zeros_beside_unknown_entries_stay_in_coordinates(tmp_path):
    dtn.write([[0, np.nan], [2, 0]], tmp_path / "x.tns")
    assert dtn.read(tmp_path / "x.tns").known().nnz == 3


@pytest.mark.mpi
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_npz(made, layout):
    path = made("x.npz", lambda p: scipy.sparse.save_npz(p, scipy.sparse.coo_array(MATRIX).asformat(layout)))
    assert np.array_equal(dtn.read(path).to_dense(), MATRIX)


@pytest.mark.mpi
@pytest.mark.parametrize("order", "CF")
def test_npz_members_are_read_by_slices(made, order):
    coords = np.asarray(np.argwhere(ARRAY).T, order=order)
    nodes = {"coords": coords, "data": ARRAY[ARRAY != 0], "shape": ARRAY.shape, "fill_value": 0}
    assert np.array_equal(dtn.read(made("x.npz", lambda p: np.savez(p, **nodes))).to_dense(), ARRAY)
    path = made("y.npz", lambda p: np.savez_compressed(p, a=np.asarray(ARRAY, order=order), b=MATRIX, c=[1]))
    assert np.array_equal(dtn.read(f"{path}:a").to_dense(), ARRAY)
    with pytest.raises(dtn.InputError, match="FILE:NAME to choose from a, b$"):
        dtn.read(path)


def test_npz_goes_to_and_from_pydata_and_scipy(tmp_path):
    import sparse

    path = tmp_path / "x.npz"
    dtn.write(sparse_of(ARRAY), path)
    loaded = sparse.load_npz(path)
    assert np.array_equal(loaded.todense(), ARRAY)
    rows = scipy.sparse.csr_array(ARRAY.transpose(0, 2, 1).reshape(15, 4))
    for value in loaded, sparse.GCXS((rows.data, rows.indices, rows.indptr), ARRAY.shape, (0, 2)):
        sparse.save_npz(path, value)
        assert np.array_equal(dtn.read(path).to_dense(), ARRAY)
    dtn.write(sparse_of(MATRIX), path)
    assert np.array_equal(scipy.sparse.load_npz(path).toarray(), MATRIX)


@pytest.mark.mpi
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize(("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)])
def test_matrix_market_from_scipy(made, kind, symmetry, sign):
    matrix = MATRIX[:6] + sign * MATRIX[:6].T if sign else MATRIX
    path = made("x.mtx", lambda p: scipy.io.mmwrite(p, kind(matrix), "a note", symmetry=symmetry))
    packed = made("x.mtx.gz", lambda p: p.write_bytes(gzip.compress(path.read_bytes())))
    assert np.array_equal(dtn.read(path).to_dense(), matrix)
    assert np.array_equal(dtn.read(packed).to_dense(), matrix)


def test_matrix_market_patterns_and_output(tmp_path):
    text = (
        "\ufeff%%MatrixMarket Matrix Coordinate Pattern General\r\n % a\r\n\r\n2 3 2\r\n1 3 \r\n\t% b\r\n2 1"
    )
    (tmp_path / "x.mtx").write_bytes(text.encode())
    x = dtn.read(tmp_path / "x.mtx")
    assert x.to_dense().tolist() == [[0, 0, 1], [1, 0, 0]] and x.labels[0] == ["1", "2"]
    dtn.write(MATRIX, tmp_path / "x.mtx.bz2")
    assert np.array_equal(scipy.io.mmread(tmp_path / "x.mtx.bz2").toarray(), MATRIX)


@pytest.mark.mpi
@pytest.mark.parametrize(("index", "value"), ["If", "Qd"])
def test_splatt_binary(made, index, value):
    header = struct.pack("=iQQ", 0, struct.calcsize(index), struct.calcsize(value))
    body = struct.pack(f"=10{index}3{value}", 2, 2, 3, 3, 1, 0, 1, 2, 0, 2, 1.5, 4, 2)
    path = made("x.bin", lambda p: p.write_bytes(header + body))
    assert dtn.read(path).to_dense().tolist() == [[4, 0, 0], [0, 0, 3.5]]
    assert dtn.read(path, repeats="last").to_dense()[1, 2] == 2


@pytest.mark.mpi
def test_matlab_arrays_and_structures(made):
    toolbox = {"subs": np.argwhere(ARRAY) + 1, "vals": ARRAY[ARRAY != 0], "size": np.uint8(ARRAY.shape)}
    squeezed = {"data": MATRIX, "size": [10, 6, 1]}
    variables = {"A": ARRAY, "S": scipy.sparse.csc_array(MATRIX), "T": toolbox, "U": squeezed, "note": "x"}
    path = made("x.mat", lambda p: scipy.io.savemat(p, variables))
    for name, expected in {"A": ARRAY, "S": MATRIX, "T": ARRAY, "U": MATRIX[..., None]}.items():
        assert np.array_equal(dtn.read(f"{path}:{name}").to_dense(), expected)
    with pytest.raises(dtn.InputError, match="choose from A, S, T, U$"):
        dtn.read(path)


def test_toolbox_text_goes_to_and_from_pyttb(tmp_path):
    import pyttb

    path = str(tmp_path / "x.txt")
    for x in (sparse_of(ARRAY), dtn.DenseTensor(ARRAY)):
        dtn.write(x, path)
        theirs = pyttb.import_data(path)
        assert np.array_equal(theirs.double(), ARRAY)
        pyttb.export_data(theirs, path)
        assert np.array_equal(dtn.read(path).to_dense(), ARRAY)


def test_hdf5_data_sets_by_name(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=512) as file:
        file["g/x"], file["m"], file["list"], file["z"] = ARRAY.astype(">f4"), MATRIX > 0, [1], ARRAY + 1j
        file.create_dataset("unwritten", (2, 3), "i2", fillvalue=7)
    for name, expected in {
        "/g/x": np.float32(ARRAY),
        "m": MATRIX > 0,
        "unwritten": np.full((2, 3), 7),
    }.items():
        assert np.array_equal(dtn.read(f"{tmp_path}/x.h5:{name}").to_dense(), expected)
    for name, cause in {"": "g/x, m, unwritten, z", ":y": "no array 'y'", ":z": "complex"}.items():
        with pytest.raises(dtn.InputError, match=cause):
            dtn.read(f"{tmp_path}/x.h5{name}")


def test_a_table_whose_first_column_is_named_tensor_stays_a_table(tmp_path):
    (tmp_path / "x.csv").write_text("tensor,b\n1,2\n")
    assert dtn.read(tmp_path / "x.csv", modes=["tensor", "b"]).nnz == 1


@pytest.mark.mpi
def test_label_files_of_other_tensors_are_never_changed_or_inherited(shared_path):
    x = with_labels(sparse_of(ARRAY))
    dtn.write(x, shared_path / "x.tns")
    dtn.write(x, shared_path / "x.tns.gz")
    other = sparse_of(ARRAY)
    for labels in (other.axes[0].labels, TextLabels.from_texts(list("abcde"))):
        other.axes = (replace(other.axes[0], labels=labels), *other.axes[1:])
        with pytest.raises(dtn.InputError, match="x.mode1.map would be taken"):
            dtn.write(other, shared_path / "x.tns.zst")
    other.axes = (replace(other.axes[0], labels=TextLabels.from_texts([*"abcd", "e\nf"])), *other.axes[1:])
    with pytest.raises(dtn.InputError, match="line break"):
        dtn.write(other, shared_path / "y.tns")
    with pytest.raises(dtn.InputError, match="holds matrices"):
        dtn.write(x, shared_path / "y.mtx")
    assert sorted(path.name for path in shared_path.iterdir()) == ["x.mode1.map", "x.tns", "x.tns.gz"]
    dtn.write(ARRAY, shared_path / "x.npy")
    assert dtn.read(shared_path / "x.npy").labels[0] == list("01234")
