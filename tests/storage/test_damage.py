"""One changed bit in a large array: whatever reads it is refused, and nothing else reads it."""

import pickle
import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.parallel import memory
from dtn.storage import hdf5
from dtn.storage.checked import Blocks, CheckedArray

ROWS = 3000


@pytest.fixture(autouse=True)
def every_array_is_large(monkeypatch):
    monkeypatch.setattr(hdf5, "SMALL_BYTES", 0)


def flip(path, name, byte):
    with h5py.File(path, locking=False) as file:
        offset = file[name].id.get_offset()
    np.memmap(path, np.uint8, "r+")[offset + byte] ^= 1


def saved(path):
    rng = np.random.default_rng(0)
    factors = [rng.random((ROWS, 8)), rng.random((5, 8)), rng.random((4, 8))]
    factors[0][1] = 0  # a gap, so that positions are searched
    model = dtn.CP(None, factors, labels={"id": [f"n{k:04}" for k in range(ROWS)], "b": None, "c": None})
    model.save(path)
    return model


QUERIES = {
    "predict": lambda model, row: model.predict({"id": f"n{row:04}", "b": 1, "c": 2}),
    "pair": lambda model, row: model.similarity("id").pairs([row], [20]),
    "search": lambda model, row: model.similar({"id": "n0020"}),
    "factors": lambda model, row: model.factors,
    "recommend": lambda model, row: model.recommend({"b": 1}, "id"),
    "pickle": lambda model, row: pickle.dumps(model.factorization.cores[0].values),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(("name", "width"), [("cores/0/values", 64), ("cores/0/positions", 8)])
def test_a_query_checks_what_it_reads_and_reads_little(tmp_path, query, name, width):
    model = saved(path := tmp_path / "m.h5")
    flip(path, name, 1999 * width)
    if query in ("predict", "pair"):
        assert QUERIES[query](dtn.load(path), 10) == pytest.approx(QUERIES[query](model, 10))
    if (query, width) != ("pickle", 8):
        with pytest.raises(dtn.InputError, match=f"m.h5 is damaged: /{name} fails its checksum"):
            QUERIES[query](dtn.load(path), 2000)


@pytest.mark.parametrize(("name", "width"), [("text", 5), ("offsets", 8), ("hashes", 4), ("hashed", 8)])
def test_damaged_labels_are_refused(tmp_path, name, width):
    saved(path := tmp_path / "m.h5")
    with h5py.File(path) as file:
        label = f"n{file['modes/0/hashed'][1500] if 'hash' in name else 1500:04}"
    flip(path, f"modes/0/{name}", 1500 * width)
    with pytest.raises(dtn.InputError, match=f"{name} fails its checksum"):
        dtn.load(path).predict({"id": label, "b": 1, "c": 2})


@pytest.mark.mpi
@pytest.mark.parametrize("row", [0, 1400, ROWS - 2])
def test_processes_share_the_checking_and_all_refuse(group, shared_path, row):
    if group.process == 0:
        saved(shared_path / "m.h5")
        flip(shared_path / "m.h5", "cores/0/values", row * 64)
    group.sum(0)
    with pytest.raises(dtn.InputError, match="fails its checksum"):
        dtn.load(shared_path / "m.h5", group).similar({"id": "n0020"})


def test_a_large_array_of_version_1_is_checked_whole_when_it_is_first_used(tmp_path):
    model = saved(path := tmp_path / "m.h5")
    with h5py.File(path, "r+") as file:
        del file["cores/0/values.crc32"]
        file["cores/0/values"].attrs["crc32"] = np.uint32(zlib.crc32(file["cores/0/values"][:]))
    assert dtn.load(path).predict([[10, 1, 2]]) == pytest.approx(model.predict([[10, 1, 2]]))
    flip(path, "cores/0/values", 2000 * 64)
    with pytest.raises(dtn.InputError, match="fails its checksum"):
        dtn.load(path).predict([[10, 1, 2]])


def test_a_dense_tensor_is_checked_and_one_larger_than_memory_only_where_it_is_read(tmp_path, monkeypatch):
    array = np.random.default_rng(0).random((4, 40, 64))
    dtn.write(array, path := tmp_path / "x.h5")
    flip(path, "values", 8 * np.ravel_multi_index((2, 20, 7), array.shape))
    with pytest.raises(dtn.InputError, match="x.h5 is damaged"):
        dtn.read(path)
    monkeypatch.setattr(memory, "allowance", lambda group: array.nbytes)
    x = dtn.read(path)
    assert np.array_equal(x.fibers(0, np.array([[3, 7]]))[0], array[:, 3, 7])
    for reading in (lambda: x.fibers(0, np.array([[20, 7]])), x.norm):
        with pytest.raises(dtn.InputError, match="x.h5 is damaged"):
            reading()


INDEX = st.integers(-6, 5) | st.slices(6) | st.lists(st.integers(-6, 5), min_size=2, max_size=2).map(np.array)


@given(st.lists(st.lists(INDEX, min_size=1, max_size=3).map(tuple), min_size=20), st.integers(0, 215))
def test_no_index_hands_out_a_damaged_entry(keys, damaged):
    sound = np.arange(216, dtype=np.int32).reshape(6, 6, 6)
    *blocks, rest = np.split(sound.ravel(), range(5, 216, 5))
    table, stored = np.array(list(map(zlib.crc32, blocks))), np.where(sound == damaged, -1, sound)
    array = CheckedArray(stored, Blocks(stored.ravel().view(np.uint8), 20, table, zlib.crc32(rest), "bad"))
    for key in keys:
        try:
            assert np.array_equal(array[key], sound[key])
        except dtn.InputError:
            assert not all(isinstance(part, int) for part in key) or damaged // 5 in sound[key].ravel() // 5
