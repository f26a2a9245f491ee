"""A damaged tensor or model file is refused by name, at once, and never runs code."""

import struct
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dtn
from dtn.parallel.launch import local

ARRAY = np.arange(24.0).reshape(6, 4) % 5
MATRIX_MARKET = b"%%MatrixMarket matrix coordinate real general\n"
MAT_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM"


def sparse():
    return dtn.SparseTensor(np.argwhere(ARRAY), ARRAY[ARRAY != 0], comm=local())


def model():
    return dtn.CP([2, 1, 1, 1], [ARRAY, ARRAY[:3]])


SAMPLES = {
    **{f"sparse.{end}": lambda path: dtn.write(sparse(), path) for end in ("bin", "npz", "mtx", "mat", "h5")},
    **{f"dense.{end}": lambda path: dtn.write(ARRAY, path, comm=local()) for end in ("npy", "npz", "txt")},
    **{f"model.{end}": lambda path: model().export(path) for end in ("txt", "npz", "mat")},
    "csr.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(ARRAY), compressed=False),
    "array.mtx": lambda path: scipy.io.mmwrite(path, ARRAY),
    "plain.mat": lambda path: scipy.io.savemat(path, {"X": {"data": ARRAY, "size": ARRAY.shape}}),
    "csc.mat": lambda path: scipy.io.savemat(path, {"X": scipy.sparse.csc_array(ARRAY)}),
}


def opened(path):
    return dtn.import_model(path) if path.stem == "model" else dtn.read(path)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(random=st.randoms(use_true_random=True))
def test_changed_bytes_give_a_tensor_or_a_refusal(tmp_path, name, random):
    if not (whole := tmp_path / f"whole-{name}").exists():
        SAMPLES[name](whole)
    data = bytearray(whole.read_bytes())
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data))
        data[at : at + 1] = random.choice([b"\0", b"\xff", b"\x0e", b"9", b"\n", b"", random.randbytes(2)])
    (path := tmp_path / name).write_bytes(data)
    try:
        found = opened(path)
    except dtn.InputError as error:
        assert name in str(error) or "--modes" in str(error)
    else:
        assert 2 <= len(found.shape) <= 32 and not found.norm() < 0


@pytest.mark.mpi
@pytest.mark.parametrize("name", [name for name in SAMPLES if not name.startswith("model")])
def test_a_file_that_is_cut_off_is_refused_on_every_process(group, shared_path, name):
    path = shared_path / name
    if group.process == 0:
        SAMPLES[name](path)
        path.write_bytes(path.read_bytes()[:-9])
    group.sum(0)
    with pytest.raises(dtn.InputError, match=name):
        dtn.read(path)


def npy_header(shape):
    text = repr({"descr": "<f8", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy_header((10**6,) * 3), "promises 8000000000000000"),
        (struct.pack("=iQQ4Q", 0, 8, 8, 2, 5, 5, 2**60), "header promises"),
        (struct.pack("=iQQ6If", 0, 4, 4, 2, 5, 5, 1, 0, 5, 1), "index 5 is outside the shape"),
        (b"tensor\n3\n100000 100000 100000\n1\n", "PB of memory"),
        (b"tensor\n2\n2 2\n1\n2\nx\n4\n", "line 6: expected numbers, but found 'x'"),
        (b"tensor\n2\n2 2\n1 2 3 4\n5\n", "line 5: the file goes on"),
        (b"matrix\n2\n2 2\n1\n2\n3\n4\n", "line 4: .* by rows and others by columns"),
        (b"ktensor\n2\n2 2\n", "holds a model"),
        (MATRIX_MARKET + b"9 9 1000000000000000\n1 1 1\n", "PB of memory"),
        (MATRIX_MARKET + b"2 2 3\n1 1 1\n% note\n1 2 1\n3 1 1\n", r"line 6: \(3, 1\) is outside"),
        (MATRIX_MARKET + b"2 2 2\r\n1 1 1\r\n1 x 1\r\n", "line 4: expected two indices and a value"),
        (MATRIX_MARKET.replace(b"real", b"complex") + b"1 1 1\n1 1 1 1\n", "not complex"),
        (b"MATLAB 7.3 MAT-file".ljust(600), "damaged or cut off"),
        (
            MAT_HEADER + struct.pack("<II", 15, 16) + zlib.compress(struct.pack("<II", 14, 99), 0)[:16],
            "damaged",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_contents_are_refused_with_the_cause(group, shared_path, data, cause):
    if group.process == 0:
        (shared_path / "x").write_bytes(data)
    group.sum(0)
    with pytest.raises(dtn.InputError, match=cause):
        dtn.read(shared_path / "x")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_are_never_loaded(tmp_path):
    trap = np.full((2, 2), Trap(tmp_path / "ran"))
    np.save(tmp_path / "x.npy", trap)
    np.savez(tmp_path / "x.npz", x=trap)
    np.savez(tmp_path / "model.npz", factor0=trap, factor1=trap)
    for name in ("x.npy", "x.npz", "model.npz"):
        with pytest.raises(dtn.InputError, match="pickled"):
            opened(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat"])
def test_complex_values_are_refused(tmp_path, suffix):
    save = {"npy": np.save, "npz": np.savez, "mat": lambda path, x: scipy.io.savemat(path, {"x": x})}[suffix]
    save(tmp_path / f"x.{suffix}", ARRAY + 1j)
    with pytest.raises(dtn.InputError, match="complex"):
        dtn.read(tmp_path / f"x.{suffix}")


@pytest.mark.mpi
def test_our_binary_refuses_changed_values_and_newer_versions(group, shared_path, monkeypatch):
    monkeypatch.setattr("dtn.storage.hdf5.SMALL_BYTES", 0)  # as for large arrays, which are read by slices
    for name, cause in (("changed.h5", "checksum"), ("newer.h5", "newer than this dtn")):
        if group.process == 0:
            dtn.write(sparse(), shared_path / name)
            with h5py.File(shared_path / name, "r+") as file:
                file["values"][-1] += name == "changed.h5"
                file.attrs["format_version"] += name == "newer.h5"
        group.sum(0)
        with pytest.raises(dtn.InputError, match=f"{name}.*{cause}"):
            dtn.read(shared_path / name)


def test_a_damaged_chunk_is_refused_when_it_is_read(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (4, 4), "f8", chunks=(2, 4), compression="gzip").id.write_direct_chunk(
            (2, 0), b"?"
        )
    x = dtn.read(tmp_path / "x.h5")
    assert x.fibers(1, np.array([[0]])).tolist() == [[0, 0, 0, 0]]
    with pytest.raises(dtn.InputError, match="x.h5 is damaged"):
        x.norm()
