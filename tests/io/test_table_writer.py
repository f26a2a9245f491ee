import csv
import os

import numpy as np
import pytest
from pyarrow import parquet

import dtn
from dtn.cli.output import print_json, print_table
from dtn.io.tables.writing import write_table

FORMULAS = ["=1+1", "+49 30", "-A1", "@sum", "\t=1", " =1", "'=1"]
HARMLESS = ["007", "-5", "a=b", "it's", 'say "hi", twice', "two\nlines", "é", ""]


def test_no_label_or_header_becomes_a_formula(tmp_path):
    labels = FORMULAS + HARMLESS
    write_table(tmp_path / "t.csv", [{"=mode": labels, "value": -np.ones(len(labels))}])
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=mode", "value"]
    assert rows == [[label, "-1"] for label in ["'" + formula for formula in FORMULAS] + HARMLESS]


@pytest.mark.mpi
@pytest.mark.parametrize("together", [False, True])
def test_parquet_keeps_every_process_s_rows_as_they_are(together, group, shared_path):
    def chunk(process, turn):
        count = 0 if process == 1 else 1
        return {"label": [f"={process}.{turn}"] * count, "value": np.full(count, turn or np.nan, float)}

    write_table(
        shared_path / "t.parquet", (chunk(group.process, t) for t in (0, 1)), group, together=together
    )
    order = sorted(((p, t) for p in range(group.size) for t in (0, 1) if p != 1), key=lambda x: x[together])
    wanted = [{"label": f"={p}.{t}", "value": t or None} for p, t in order]
    assert parquet.ParquetFile(shared_path / "t.parquet").read().to_pylist() == wanted


@pytest.mark.mpi
def test_a_failure_midway_keeps_the_earlier_table(group, shared_path):
    def chunks():
        yield {"label": ["new"]}
        if group.process == group.size - 1:
            raise dtn.InputError("bad row")

    write_table(shared_path / "t.csv", [{"label": ["old"]}], group)
    with pytest.raises(dtn.InputError, match="bad row"):
        write_table(shared_path / "t.csv", chunks(), group)
    assert "new" not in (shared_path / "t.csv").read_text() and os.listdir(shared_path) == ["t.csv"]


def test_printed_results_are_valid_json_and_cannot_steer_a_terminal(capsys):
    print_json({"a": np.array([1.5, np.nan])})
    print_table(["label", "score"], [["\x1b[2J\n", np.float64(1 / 3)], ["b", 10]])
    lines = ['{"a": [1.5, null]}', "label         score", r"\x1b[2J\n  0.333333", "b                10"]
    assert capsys.readouterr().out.splitlines() == lines
