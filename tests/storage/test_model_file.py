import os
import signal
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import KINDS, LABELS, SHAPE, labelled, small_model, spread

import dtn
from dtn.api.models import wrap
from dtn.networks.factorization import Record
from dtn.similarity.summaries import summarise
from dtn.storage import hdf5, shared_file
from dtn.storage.atomic import check_output
from dtn.storage.factorizations import read_factorization, write_factorization

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1.model"


def wide_model(rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = {"id": [f"n{k}" for k in range(rows)], "bit": None}
    return dtn.CP(None, [rng.random((rows, 8)), rng.random((2, 8))], labels=labels)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_comes_back_whole(kind, group, shared_path, monkeypatch):
    monkeypatch.setattr(shared_file, "CHUNK_BYTES", 40)
    monkeypatch.setattr(shared_file, "BLOCK_BYTES", 16)
    local, dense = small_model(kind)
    model = spread(local, group)
    model.factorization.axes = labelled(dtn.DenseTensor(dense)).axes
    model.factorization.run = Record(fit=np.float64(0.5), history=[{"sweep": 1, "fit": float("nan")}])
    model.save(shared_path / "m.h5")
    dtn.load(shared_path / "m.h5", group).save(shared_path / "m.h5")
    for loaded in (dtn.load(shared_path / "m.h5"), dtn.load(shared_path / "m.h5", group)):
        assert type(loaded) is type(model) and loaded.labels == LABELS
        assert loaded.run.fit == 0.5 and loaded.run.history[0].fit is None
        for ours, theirs in zip(loaded.cores, local.cores, strict=True):
            np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_allclose(loaded.predict(np.argwhere(np.ones(SHAPE))), dense.ravel(), atol=1e-12)
        assert loaded.factorization.axes[1].labels.positions(["7", "07", "007"]).tolist() == [1, -1, 0]
        for stored, made in zip(loaded.factorization.summaries, summarise(local.factorization), strict=True):
            np.testing.assert_allclose(stored.T @ stored, made.T @ made, atol=1e-10)


@pytest.mark.mpi
def test_empty_slices_get_no_row(group, shared_path):
    factor = np.zeros((1000, 1))
    factor[700] = 2
    spread(dtn.CP(None, [factor, np.zeros((3, 1))]), group).save(shared_path / "m.h5")
    with h5py.File(shared_path / "m.h5", locking=False) as file:
        assert file["cores/0/positions"][:].tolist() == [700] and file["cores/1/values"].shape == (0, 1)
    np.testing.assert_array_equal(dtn.load(shared_path / "m.h5", group).factors[0], factor)


@pytest.mark.mpi
def test_one_file_holds_several_factorizations(group, shared_path):
    (first, a), (second, b) = small_model("cp"), small_model("tr")
    with hdf5.writing(shared_path / "c.h5", group, "checkpoint") as root:
        write_factorization(root.child("best"), spread(first, group).factorization)
        write_factorization(root.child("last"), spread(second, group).factorization, with_axes=False)
    with hdf5.reading(shared_path / "c.h5", "checkpoint") as root:
        best = read_factorization(root.child("best"), group)
        last = read_factorization(root.child("last"), group, best.axes)
    np.testing.assert_allclose([best.to_dense(), last.to_dense()], [a, b], atol=1e-12)
    with pytest.raises(dtn.InputError, match="c.h5 is no dtn model file: it holds a checkpoint"):
        dtn.load(shared_path / "c.h5", group)


@given(st.lists(st.text(max_size=4), min_size=1, max_size=30, unique=True), st.lists(st.text(max_size=2)))
def test_the_index_finds_exactly_the_labels(tmp_path_factory, labels, others):
    labels = list(dict.fromkeys([*labels, "plumless", "buckeroo"]))  # these two have one CRC-32
    path = tmp_path_factory.mktemp("index") / "m.h5"
    dtn.CP(None, [np.ones((len(labels), 1)), [[1]]], labels=[labels, None]).save(path)
    found = dtn.load(path).factorization.axes[0].labels.positions(others + labels)
    assert found.tolist() == [labels.index(text) if text in labels else -1 for text in others + labels]


def test_a_file_of_format_1_opens_whole():
    model = dtn.load(FORMAT_1, verify=True)
    assert model.labels == {
        "city": ["Åre", "007", "NA"],
        "mode2": ["1", "2"],
        "day": ["2024-01-01", "2024-01-02"],
    }
    assert model.factorization.axes[2].binning == "1d" and model.factorization.axes[2].ordered
    assert model.run.history[0].fit == 0.75 and model.run.seconds["read"] == 0.25
    assert model.to_dense().tolist() == [[[2, 2], [4, 0]], [[0, 0], [0, 0]], [[6, 6], [10, 2]]]
    assert model.similar({"city": "Åre"})[0] == ({"city": "NA"}, pytest.approx(64 / np.sqrt(24 * 176)))


def test_loading_needs_no_mpi_and_no_numba_and_writes_nothing(run_dtn, tmp_path):
    small_model("tucker")[0].save(tmp_path / "m.h5")
    before = (tmp_path / "m.h5").stat().st_mtime_ns
    script = """import sys; sys.modules.update(mpi4py=None, numba=None, pyarrow=None, matplotlib=None)
import dtn; m = dtn.load('m.h5'); m.similar({'who': 'bo'}); m.recommend({'who': 'bo'}, 'when')
m.predict({'who': 'bo', 'what': 7, 'when': 'a'})"""
    run_dtn(script, program=["-c"])
    assert os.listdir(tmp_path) == ["m.h5"] and (tmp_path / "m.h5").stat().st_mtime_ns == before


def test_large_arrays_are_read_only_where_they_are_used(tmp_path, monkeypatch):
    import tracemalloc

    monkeypatch.setattr(hdf5, "SMALL_BYTES", 4096)
    model = wide_model(100_000)
    model.save(tmp_path / "m.h5")
    tracemalloc.start()
    value = dtn.load(tmp_path / "m.h5").predict({"id": "n4321", "bit": 1})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(model.predict([[4321, 1]])) and peak < 300_000


def test_damage_anywhere_is_refused_by_name_or_harmless(tmp_path):
    model, dense = small_model("cp")
    model.save(path := tmp_path / "m.h5")
    whole, refused = path.read_bytes(), 0
    flipped = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in range(0, len(whole), 67)]
    for damaged in [*flipped, *(whole[:length] for length in (0, 7, 100, len(whole) // 2, len(whole) - 1))]:
        path.write_bytes(damaged)
        try:
            loaded = dtn.load(path)
        except dtn.InputError as error:
            assert "m.h5 is damaged" in str(error)
            refused += 1
        else:  # the byte was padding
            assert loaded.labels == LABELS and np.allclose(loaded.to_dense(), dense)
    assert refused > len(flipped) / 3


def test_verify_checks_the_large_arrays_too(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "SMALL_BYTES", 4096)
    wide_model(1000).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file["cores/0/values"][500, 0] += 1
    with pytest.raises(dtn.InputError, match="/cores/0/values fails its checksum"):
        dtn.load(tmp_path / "m.h5", verify=True)


def test_other_files_are_refused_by_name(tmp_path):
    small_model("cp")[0].save(tmp_path / "new.h5")
    with h5py.File(tmp_path / "new.h5", "r+") as file, h5py.File(tmp_path / "other.h5", "w"):
        file.attrs["format_version"] = 3
    for name, fault in {"new": "format version 3.*newer", "other": "no dtn model", "none": "no such"}.items():
        with pytest.raises(dtn.InputError, match=f"{name}.h5.*{fault}"):
            dtn.load(tmp_path / f"{name}.h5")


@pytest.mark.mpi
@pytest.mark.parametrize("room", [0, 0.02, 0.5, 0.999])
def test_a_full_disk_is_an_error_everywhere_and_loses_nothing(room, group, shared_path):
    import resource

    model, path = spread(wide_model(2000), group), shared_path / "m.h5"
    model.save(path)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="could not write .*m.h5: File too large"):
        try:  # a limit on file size fails a write as a full disk does, and needs no privileges
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * len(earlier)), limits[1]))
            wrap(replace(model.factorization, run=Record(fit=1))).save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == earlier and os.listdir(shared_path) == ["m.h5"]


def test_a_kill_during_a_write_loses_nothing(tmp_path):
    small_model("cp")[0].save(tmp_path / "m.h5")
    earlier = (tmp_path / "m.h5").read_bytes()
    script = """import os, signal, numpy as np
from dtn.parallel.launch import local; from dtn.storage import hdf5
with hdf5.writing('m.h5', local(), 'model') as root:
    root.rows('values', np.ones(1 << 16)); os.kill(os.getpid(), signal.SIGKILL)"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=60).returncode == -signal.SIGKILL
    )
    assert (tmp_path / "m.h5").read_bytes() == earlier


def test_saving_again_keeps_links_permissions_and_open_models(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "SMALL_BYTES", 4096)
    first, second, path, link = wide_model(500), wide_model(400, 1), tmp_path / "m.h5", tmp_path / "link.h5"
    first.save(path)
    path.chmod(0o600)
    link.symlink_to(path)
    opened = dtn.load(path)
    second.save(link)
    assert (
        link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600 and dtn.load(path).shape == (400, 2)
    )
    np.testing.assert_array_equal(opened.to_dense(), first.to_dense())


def test_outputs_that_cannot_or_must_not_be_written_are_refused(tmp_path):
    (data := tmp_path / "data.csv").write_text("a,b\n")
    (tmp_path / "alias.h5").symlink_to(data)
    os.mkfifo(tmp_path / "pipe")
    faults = {"alias.h5": "also an input", "no/m.h5": "no folder", ".": "a folder", "pipe": "no plain file"}
    for name, fault in faults.items():
        with pytest.raises(dtn.InputError, match=fault):
            check_output(tmp_path / name, [data])
    check_output(tmp_path / "m.h5", [data])
    assert sorted(os.listdir(tmp_path)) == ["alias.h5", "data.csv", "pipe"]
