"""Parquet files as other programs write them, and the folders that hold tables."""

import datetime as dt
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sparse_samples import by_label

import dtn

FRAME = pd.DataFrame({"u": list("abcd"), "i": list("xyxy"), "v": [1, 2, 3, 4]})


@pytest.mark.parametrize(
    "frame",
    [FRAME[FRAME.v != 2], FRAME.set_index("u"), FRAME.set_axis(pd.RangeIndex(3, 11, 2, name="id"))],
    ids=["filtered", "indexed", "with a range for an index"],
)
def test_a_frame_reads_the_same_from_parquet(tmp_path, frame):
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=3)
    saved, in_memory = dtn.read(tmp_path / "t.parquet", value="v"), dtn.read(frame, value="v")
    assert (saved.modes, by_label(saved)) == (in_memory.modes, by_label(in_memory))


def test_only_folders_below_the_named_one_are_columns(tmp_path):
    (folder := tmp_path / "lr=0.1" / "day=1").mkdir(parents=True)
    FRAME.to_parquet(folder / "z.parquet")
    for source, modes in {
        folder / "z.parquet": ("u", "i"),
        folder: ("u", "i"),
        folder.parent: ("u", "i", "day"),
        folder.parent / "day=*": ("u", "i", "day"),
        tmp_path / "*/*/*.parquet": ("u", "i", "lr", "day"),
    }.items():
        assert dtn.read(source, value="v").modes == modes
    assert dtn.read(folder / "z.parquet", modes="u,lr").labels["lr"] == ["0.1"]


def test_links_are_followed_and_read_once(tmp_path):
    for name in ("logs/2024", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        FRAME.to_csv(tmp_path / name / "t.csv")
    for name, target in {"linked": "../elsewhere", "0-latest": "2024", "2024/loop": ".."}.items():
        (tmp_path / "logs" / name).symlink_to(target)
    assert dtn.read(tmp_path / "logs", value="v").sum() == 20
    (tmp_path / "logs/gone").symlink_to("../unmounted")
    with pytest.raises(dtn.InputError, match="gone is a link to ../unmounted, which does not exist"):
        dtn.read(tmp_path / "logs", value="v")


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_tables_with_a_history_are_refused(tmp_path, log, kind):
    for path in (tmp_path / "t" / log, tmp_path / "t/day=1/z.parquet"):
        path.parent.mkdir(parents=True)
        FRAME.to_parquet(path)
    for source in [tmp_path, tmp_path / "t", tmp_path / "t/day=1"][: 2 + (kind != "Iceberg")]:
        with pytest.raises(dtn.InputError, match=kind):
            dtn.read(source, value="v")


def test_sparks_last_day_and_uuids(tmp_path):
    ids = [uuid.UUID(int=7), uuid.UUID(int=2**127)]
    times = pa.array([dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1)], pa.timestamp("us"))
    table = pa.table({"id": pa.array([k.bytes for k in ids], pa.uuid()), "t": times})
    pq.write_table(
        table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    keys = list(map(str, ids))
    assert by_label(dtn.read(path, modes="id,t")) == {(keys[0], "9999-12-31"): 1, (keys[1], "1500-01-01"): 1}
    assert by_label(dtn.read(path, modes="id,t:1y")) == {(keys[0], "9999"): 1, (keys[1], "1500"): 1}
    assert dtn.read(table, modes="id,t").labels["id"] == keys
