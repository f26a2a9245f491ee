import copy
import csv
import json
import tracemalloc

import numpy as np
import pytest

import dtn
from dtn.cli.scaling import IMAGES, plot
from dtn.fitting import costs
from dtn.layouts import source_of
from dtn.parallel import launch, subsets
from dtn.parallel.group import Group
from dtn.scaling import results
from dtn.scaling.power_law import power_law
from dtn.scaling.smooth import smooth
from dtn.scaling.study import Study, point

SMALL = ("scaling", "run", "--nnz", "2000", "--shape", "300,200,100", "--rank", "3", "--sweeps", "2")


@pytest.mark.mpi
def test_the_power_law_is_the_same_on_any_processes(group):
    x, alone = (power_law((60, 50, 40), 3000, 1, each, heaviest=0.2) for each in (group, launch.local()))
    np.testing.assert_array_equal(dense := x.to_dense(), alone.to_dense())
    slices = np.count_nonzero(dense, axis=(1, 2))
    assert x.nnz == pytest.approx(3000, rel=0.011) and slices[0] >= 0.2 * x.nnz > slices[1] > 4 * slices[40]
    with pytest.raises(dtn.InputError, match="cannot have"):
        power_law((10, 10), 90, 0, group)


@pytest.mark.mpi
@pytest.mark.parametrize(("samples", "imbalance"), [(None, 1.15), (2048, 1.5)])
def test_work_is_balanced_and_the_model_predicts_memory(group, samples, imbalance):
    x = power_law((3000, 6000, 400), 400_000, 0, group, heaviest=0.2)
    problem = source_of(x, [[0], [1], [2]]).sizes, x.nnz, 25, group.size
    options = dict(method="leverage" if samples else "als", samples=samples, tol=0, threads=1)
    dtn.fit(x, 25, max_sweeps=1, **options)  # loading kernels is no part of the count
    tracemalloc.start()
    x = dtn.SparseTensor.from_sorted([column.copy() for column in x.columns], x.values.copy(), x.axes, group)
    tracemalloc.reset_peak()
    sweeps = dtn.fit(x, 25, max_sweeps=3, **options).run.phases["sweeps"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for _, mean, most in (sweeps["work"], sweeps["entries"]):
        assert 1 <= most / mean < imbalance
    if not samples:
        assert costs.fit_memory(*problem) == pytest.approx(group.max(peak), rel=0.2)


@pytest.mark.mpi
def test_a_subset_works_by_itself_and_its_errors_reach_all(group):
    count = max(1, group.size - 1)
    with subsets.first_processes(group, count, threads=1) as subset:
        assert subset.sum(1) == count if group.process < count else subset is None
    with pytest.raises(dtn.InputError, match="bad"), subsets.first_processes(group, 1, 1) as subset:
        if subset:
            raise dtn.InputError("bad")


def test_more_threads_than_cores_is_crowding():
    cores = len(launch.visible_cores())
    assert [subsets.hosts_and_crowding(Group(cores=n))[1] for n in (cores, cores + 1)] == [False, True]


@pytest.mark.slow
def test_a_weak_study_launches_its_points_and_is_plotted(run_dtn, tmp_path):
    run_dtn(
        *SMALL,
        "--weak",
        "--method",
        "product",
        "--samples",
        "64",
        "--sample-growth",
        "1",
        "--processes",
        "1,2",
    )
    one, two = json.loads(run_dtn("scaling", "plot", "scaling", "--json").stdout)
    assert (one["shape"], two["shape"], two["samples"], two["repeats"]) == (
        "300x200x100",
        "378x252x126",
        128,
        3,
    )
    assert two["nnz"] == pytest.approx(4000, rel=0.011) and one["bytes"] == 0 < two["bytes"]
    assert len(list(csv.reader((tmp_path / "scaling/scaling.csv").read_text().splitlines()))) == 3
    assert (tmp_path / "scaling" / f"{one['study']}.png").read_bytes().startswith(b"\x89PNG")
    for image in IMAGES:  # a figure replaces only a figure
        for _ in range(2):
            plot([tmp_path / "scaling"], image=image)
        (figure := tmp_path / "scaling" / f"{one['study']}.{image}").write_text("my notes")
        with pytest.raises(dtn.InputError, match="is no figure"):
            plot([tmp_path / "scaling"], image=image)
        assert figure.read_text() == "my notes"


def test_a_similarity_study_gives_one_answer_and_the_table_follows_the_runs(run_dtn, tmp_path):
    run_dtn("scaling", "run", "--job", "similarity", "--rank", "4", "--shape", "20,20,20", processes=2)
    one, two = (json.loads(path.read_text()) for path in sorted((tmp_path / "scaling").iterdir()))
    assert one["runs"][0]["result"] == pytest.approx(two["runs"][2]["result"])
    for processes, times in ((2, (8, 9, 7)), (4, (5, 5, 6)), (8, (1, 1, 1))):
        point = copy.deepcopy(two) | {"processes": processes, "oversubscribed": processes == 8}
        for run, seconds in zip(point["runs"], times, strict=True):
            run["seconds"] = seconds
        results.save(point, tmp_path)
    first, second, crowded = results.load([tmp_path])[0].rows
    assert (first["least"], first["seconds"], first["most"], first["speedup"]) == (7, 8, 9, 2)
    assert (second["speedup"], second["efficiency"]) == (3.2, 0.8)
    assert crowded["oversubscribed"] and crowded["seconds"] is crowded["speedup"] is None


@pytest.mark.mpi
def test_the_smooth_tensor_is_the_same_on_any_processes(group):
    x, alone = (smooth((90, 2, 100), 1, each).to_dense() for each in (group, launch.local()))
    np.testing.assert_allclose(x, alone, atol=1e-13)
    values = np.linalg.svd(x.reshape(90, -1), compute_uv=False)
    assert 0.005 < np.linalg.norm(values[40:]) / np.linalg.norm(values) < 0.02


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("asked", "unit", "sweeps"),
    [
        (dict(method="leverage", samples=200, sweeps=3), "sweep", 3),
        (dict(method="auto", sweeps=2), "fit", 2),
        (dict(method="tt-svd"), "fit", 0),
        (dict(method="auto", model="tucker", rank=None, error=0.5), "fit", 0),
    ],
)
def test_a_dense_study_counts_its_calls_and_waiting(group, shared_path, asked, unit, sweeps):
    fixed = dict(job="fit", weak=False, data=[], read={}, shape=[12, 10, 9], nnz=1, dense=True, pairs=1)
    fixed |= dict(mode_growth=0, sample_growth=0, threads=1, seed=0)
    defaults = dict(model=None, rank=2, error=None, samples=None, sweeps=None)
    before = group.calls
    found = point(Study(**fixed, **defaults | asked), group, 1, dtn.read)
    (run,), made = found["runs"], group.calls - before
    assert 0 < run["calls"] < made / 2 if group.size > 1 else run["calls"] == 0
    assert (0 < run["waiting"] < run["seconds"]) == (group.size > 1)
    if group.process == 0:
        results.save(found | {"oversubscribed": False}, shared_path)
        (series,) = results.load([shared_path])
        (row,) = series.rows
        assert (row["unit"], row["sweeps"], row["calls"]) == (unit, sweeps, run["calls"])
        assert row["evaluate_seconds"] > 0 or asked["method"] == "auto"
        assert "dense 12x10x9" in results.description(series.study)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*SMALL, "--method", "hosvd", "--samples", "9"), "takes no samples"),
        ((*SMALL, "x.npy", "--dense"), "takes no file"),
        ((*SMALL, "x.tns", "--weak"), "only a strong study"),
        (("scaling", "plot", "."), "holds no runs"),
    ],
)
def test_bad_studies_are_refused(run_dtn, arguments, message):
    assert message in run_dtn(*arguments, status=2).stderr
