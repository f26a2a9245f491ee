"""Files of which every process writes its own ranges."""

import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import small_model, spread
from virtual_cluster import simulate

import dtn
from dtn.networks.core import Core
from dtn.storage import hdf5, shared_file
from dtn.storage.dense import write_npy
from dtn.storage.factorizations import read_slice_numbers, write_slice_numbers


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(shared_file, "BLOCK_BYTES", 16)
    monkeypatch.setattr(shared_file, "CHUNK_BYTES", 56)


@given(st.lists(st.sampled_from([0, 0, 1, 2, 5, 16, 33]), min_size=1, max_size=7), st.integers(1, 9))
def test_any_ranges_give_the_array_and_its_checksums(tmp_path_factory, counts, width):
    path, ends = tmp_path_factory.mktemp("ranges") / "x.h5", np.cumsum(counts)
    array = np.random.default_rng(0).integers(256, size=(ends[-1], width), dtype=np.uint8)

    def program(group):
        with hdf5.writing(path, group, "test") as root:
            root.rows("x", array[ends[group.process] - counts[group.process] : ends[group.process]])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared_file, "BLOCK_BYTES", 16)
        patch.setattr(shared_file, "CHUNK_BYTES", 56)
        simulate(program, len(counts))
    *blocks, rest = np.split(array.ravel(), range(16, array.size + 1, 16))
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][:], array) and file["x"].attrs["crc32"] == zlib.crc32(rest)
        assert list(file.get("x.crc32", [])) == list(map(zlib.crc32, blocks))


@pytest.mark.mpi
@pytest.mark.parametrize("shape", [(7, 5, 3), (2, 3, 40), (1, 1), (3, 31, 2, 2)])
@pytest.mark.parametrize("order", "CF")
def test_dense_blocks_are_written_in_c_order(group, shared_path, tiny_blocks, shape, order):
    array = np.asarray(np.random.default_rng(0).random(shape), np.float32, order)
    for name in ("x.npy", "x.h5"):
        dtn.write(array, shared_path / name)
    with h5py.File(shared_path / "x.h5", locking=False) as file:
        for found in (np.load(shared_path / "x.npy"), file["values"][:]):
            assert found.dtype == np.float32 and np.array_equal(found, array)
    assert np.array_equal(dtn.read(shared_path / "x.h5").to_dense(), array)


@pytest.mark.mpi
def test_each_process_makes_only_its_part_of_a_npy(group, shared_path, tiny_blocks):
    array, made = np.arange(12 * 5 * 4.0).reshape(12, 5, 4), []
    write_npy(shared_path / "x.npy", array.shape, float, group, lambda box: made.append(box) or array[box])
    assert np.array_equal(np.load(shared_path / "x.npy"), array)
    assert sum(array[box].size for box in made) == array.size // group.size


@pytest.mark.mpi
def test_a_folder_that_only_the_first_process_has(group, shared_path, tiny_blocks, monkeypatch):
    model, dense = small_model("tucker")
    if group.process:
        monkeypatch.setattr(shared_file, "QuietFile", lambda *_: open(shared_path / "not here"))  # noqa: SIM115
    spread(model, group).save(shared_path / "m.h5")
    np.testing.assert_allclose(dtn.load(shared_path / "m.h5").to_dense(), dense, atol=1e-12)


@pytest.mark.mpi
def test_a_write_that_fails_on_the_last_process_fails_on_all(group, shared_path, tiny_blocks, monkeypatch):
    model = spread(dtn.CP(None, [np.ones((99, 3))] * 2), group)
    model.save(path := shared_path / "m.h5")
    earlier = path.read_bytes()
    if group.process == group.size - 1:
        monkeypatch.setattr(shared_file.QuietFile, "failure", OSError(28, "No space left on device"))
    with pytest.raises(OSError, match="could not write .*m.h5: No space"):
        model.save(path)
    assert path.read_bytes() == earlier and list(shared_path.iterdir()) == [path]


@pytest.mark.mpi
def test_one_number_for_each_slice_comes_back(group, shared_path):
    axes = dtn.CP(None, [np.ones((9, 1)), np.ones((4, 1))]).factorization.axes
    kept = [positions[group.process :: group.size] for positions in (np.array([0, 3, 8]), np.arange(4))]
    with hdf5.writing(shared_path / "x.h5", group, "test") as root:
        write_slice_numbers(root, "n", [Core(positions + 0.5, positions) for positions in kept])
    with group.agreed(), hdf5.reading(shared_path / "x.h5", "test") as root:
        first, second = read_slice_numbers(root, "n", axes, group)
        assert read_slice_numbers(root, "other", axes, group) is None
    assert first.rows(np.array([8, 1, 0]), group).tolist() == [8.5, 0, 0.5]
    assert second.gather(group).values.tolist() == [0.5, 1.5, 2.5, 3.5]


def test_what_a_process_receives_does_not_grow_with_their_number(tmp_path):
    def program(group):
        with hdf5.writing(tmp_path / "x.h5", group, "test") as root:
            root.rows("x", np.ones((20_001, 3)))

    few, many = (simulate(program, size).phases[0] for size in (4, 32))
    assert many.calls <= few.calls + 8 and many.bytes < 30_000  # of the 15 MB that are written
