"""Models to and from other programs."""

import numpy as np
import pytest
import scipy.io

import dtn
from dtn.api.models import wrap
from dtn.networks.alignment import on_group

LABELS = {"dest": ["007", "NA", "=1+1", "é"], "b": None, "c": None}


def make(kind, **names):
    def random(*shapes):
        return [np.random.default_rng(shape).normal(size=shape) for shape in shapes]

    if kind == "cp":
        return dtn.CP([3, 0.1], random((4, 2), (3, 2), (5, 2)), **names)
    if kind == "tucker":
        return dtn.Tucker(*random((3, 2, 1)), random((4, 3), (3, 2), (5, 1)), **names)
    if kind == "tt":
        return dtn.TensorTrain(random((1, 4, 2), (2, 3, 3), (3, 5, 1)), **names)
    if kind == "tr":
        return dtn.TensorRing(random((4, 4, 2), (2, 3, 3), (3, 5, 4)), **names)
    if kind == "pitf":
        pairs = [(a, b) for a in range(3) for b in range(3) if a != b]
        return dtn.PITF({(a, b): random(((4, 3, 5)[a], 2))[0] + b for a, b in pairs}, **names)
    return dtn.Network("aij,ka->ijk", random((2, 4, 3), (5, 2)), **names)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((kind, "m.npz") for kind in ("cp", "tucker", "tt", "tr", "pitf", "network")),
        *(("cp", name) for name in ("m.mat", "m.txt", "m.txt.gz", "run.lambda.mat", "", "m.h5")),
        ("tucker", "m.mat"),
    ],
)
def test_a_round_trip_keeps_the_model_and_its_labels(group, shared_path, kind, name):
    model = make(kind, labels=LABELS)
    wrap(on_group(model.factorization, group)).export(shared_path / name)
    back = dtn.import_model(shared_path / name)
    assert type(back) is type(model) and np.array_equal(back.to_dense(), model.to_dense())
    assert back.labels[0] == LABELS["dest"]
    assert back.labels == model.labels if name in ("m.npz", "m.h5") else back.labels[1] == ["1", "2", "3"]


@pytest.mark.parametrize("kind", ["cp", "tucker", "tt", "tr"])
def test_tensorly(kind):
    model = make(kind)
    theirs = model.to_tensorly()
    assert np.allclose(theirs.to_tensor(), model.to_dense())
    back = dtn.import_model(theirs)
    assert type(back) is type(model) and np.array_equal(back.to_dense(), model.to_dense())


@pytest.mark.parametrize("kind", ["cp", "tucker"])
def test_pyttb(kind):
    model = make(kind)
    theirs = model.to_pyttb()
    assert np.allclose(theirs.double(), model.to_dense())
    assert np.array_equal(dtn.import_model(theirs).to_dense(), model.to_dense())


def test_toolbox_text_goes_to_and_from_pyttb(tmp_path):
    import pyttb

    model, path = make("cp"), str(tmp_path / "m.txt")
    model.export(path)
    assert np.allclose((theirs := pyttb.import_data(path)).double(), model.to_dense())
    pyttb.export_data(theirs * 2, path)
    assert np.allclose(dtn.import_model(path).to_dense(), 2 * model.to_dense())


def test_tlviz_takes_a_cp_model_as_it_is():
    from tlviz import factor_tools, model_evaluation, postprocessing

    model = make("cp", labels=LABELS)
    dense = model.to_dense()
    assert factor_tools.factor_match_score(model, model.to_tensorly()) == pytest.approx(1)
    assert model_evaluation.fit(model, dense) == pytest.approx(1)
    assert model_evaluation.core_consistency(model, dense) == pytest.approx(100)
    assert np.allclose(dtn.CP(*postprocessing.postprocess(model, dense)).to_dense(), dense)
    frames = list(model.to_frames().values())
    assert factor_tools.normalise_cp_tensor((model.weights, frames))[1][0].index.tolist() == LABELS["dest"]


def test_files_as_genten_and_splatt_write_them(tmp_path):
    text = "// note\nktensor\n2\n2 1\n2\n1.0 2e+000\nfacmatrix\n2\n2 2\n1 2\n3 4\nfacmatrix\n2\n1 2\n5 6"
    (tmp_path / "m.txt").write_bytes(text.replace("\n", "\r\n").encode())
    for name, numbers in {"lambda": "1\n2\n", "mode1": "+1e+00 +2e+00 \n3 4 \n", "mode2": "5 6 \n"}.items():
        (tmp_path / f"{name}.mat").write_text(numbers)
    for source in (tmp_path / "m.txt", tmp_path):
        assert dtn.import_model(source).to_dense().tolist() == [[29], [63]]
    (tmp_path / "mode1.mat").write_text("1 2\n3\n")
    with pytest.raises(dtn.InputError, match="mode1.mat, line 2: expected 2 numbers"):
        dtn.import_model(tmp_path)


def test_scipy_sees_a_toolbox_object_in_a_mat_file(tmp_path):
    (model := make("cp")).export(tmp_path / "m.mat")
    value = scipy.io.loadmat(tmp_path / "m.mat")["M"]
    assert value.classname == "ktensor" and value["lambda"].item().tolist() == [[3], [0.1]]
    assert all(map(np.array_equal, value["u"].item().ravel(), model.factors))


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["cp", "tucker"])
def test_labelled_factors_as_a_table(group, shared_path, kind):
    from pyarrow import parquet

    model = make(kind, labels=LABELS)
    spread = wrap(on_group(model.factorization, group))
    spread.export(shared_path / "f.parquet")
    spread.export(shared_path / "f.csv")
    rows = [list(row.values()) for row in parquet.ParquetFile(shared_path / "f.parquet").read().to_pylist()]
    expected = [["", "weight", 3, 0.1]] if kind == "cp" else []
    for (mode, labels), factor in zip(model.labels.items(), model.factors, strict=True):
        gaps = [None] * (model.factors[0].shape[1] - factor.shape[1])
        expected += [[mode, label, *row, *gaps] for label, row in zip(labels, factor.tolist(), strict=True)]
    assert rows == expected
    assert "'=1+1" in (shared_path / "f.csv").read_text()


def test_frames_of_a_ring_hold_its_slices():
    model = make("tr", labels=LABELS)
    assert np.array_equal(model.to_frames()["dest"].loc["NA"], model.cores[0][:, 1].ravel())


@pytest.mark.parametrize(
    ("kind", "name", "cause"),
    [
        ("tt", "m.mat", "only cp and tucker"),
        ("network", "m.csv", "several modes"),
        ("cp", "m.pkl", "must end in"),
    ],
)
def test_a_format_that_cannot_hold_the_model_is_refused(tmp_path, kind, name, cause):
    with pytest.raises(dtn.InputError, match=cause):
        make(kind, labels=LABELS).export(tmp_path / name)
    assert not list(tmp_path.iterdir())
