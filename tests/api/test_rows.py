import re
from pathlib import Path

import numpy as np
import pytest

import dtn


@pytest.mark.mpi
@pytest.mark.parametrize(("model", "rank"), [("cp", 2), ("tucker", [2, 3, 2]), ("tr", [2, 1, 3])])
def test_rows_are_the_slices_of_the_whole_cores(model, rank, group, shared_path):
    array = np.random.default_rng(0).random((9, 2, 7))
    array[4] = 0
    x = dtn.SparseTensor(np.argwhere(array), array[array > 0])
    fitted = dtn.fit(x, rank, model, method="als", max_sweeps=1)
    fitted.save(shared_path / "model.h5")
    for each in (fitted, dtn.load(shared_path / "model.h5", comm=group)):
        for mode, factor in enumerate(each.factors):
            whole = np.moveaxis(factor, 1, 0) if model == "tr" else factor
            positions, rows = each.local_rows(each.modes[mode])
            assert np.array_equal(rows, whole[positions])
            everyone = np.sort(group.concatenate(positions))
            assert everyone.tolist() == [k for k in range(len(whole)) if (mode, k) != (0, 4)]
            rows[...] = 0
            wanted = [] if group.process == 1 else [len(whole) - 1, 4 % len(whole), group.process % 2, 0]
            assert np.array_equal(each.rows(mode, wanted), whole[wanted])


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("mode", "positions", "message"),
    [(0, [4], "outside"), (0, [-1], "outside"), (0, [0.5], "whole"), (0, 1, "a list"), (2, [0], "shares")],
)
def test_a_bad_request_on_one_process_is_refused_on_all(group, mode, positions, message):
    model = dtn.fit(np.ones((4, 3, 2)), 1, "ia,jka->ijk", max_sweeps=0)
    with pytest.raises(dtn.InputError, match=message):
        model.rows(*((mode, positions) if group.process == group.size - 1 else (0, [0])))


def test_the_guide_runs_two_experiments_on_their_own_processes(run_dtn, tmp_path):
    guide = (Path(__file__).parents[2] / "docs" / "guides" / "mpi-program.md").read_text("utf-8")
    (tmp_path / "program.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", guide, re.S)))
    printed = run_dtn(program=["program.py"], processes=3).stdout
    for experiment, processes in enumerate([2, 1]):
        assert f"experiment {experiment}: ranks (2, 2, 2), 390 times smaller" in printed
        assert f"experiment {experiment}: groups of 500 and 500 users" in printed
        assert dtn.load(tmp_path / f"wave-{experiment}.h5").run.processes == processes
