"""Reading a file into a labelled tensor with no repeats: dtn, and pandas with a group-by."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

Result = dict[str, Any]

MODES = ["user", "item", "day"]
CHUNK = 10**6


def write_events(path: str, rows: int) -> Result:
    """A seeded event log: text users and numbered items, both with heavy tails, days and amounts."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    schema = pa.schema({"user": pa.string(), "item": pa.int64(), "day": pa.string(), "amount": pa.float64()})
    plain = pa.csv.WriteOptions(quoting_style="none")
    is_csv = path.endswith(".csv")
    writer = (
        pa.csv.CSVWriter(path, schema, write_options=plain)
        if is_csv
        else pa.parquet.ParquetWriter(path, schema)
    )
    days = pa.array((np.datetime64("2024-01-01") + np.arange(366)).astype(str))
    with writer:
        for start in range(0, rows, CHUNK):
            count = min(CHUNK, rows - start)
            users, items = ((size * rng.random(count) ** 3).astype(np.int64) for size in (10**6, 10**5))
            names = pc.binary_join_element_wise("u", pa.array(users).cast(pa.string()), "")
            columns = [names, items, days.take(rng.integers(0, 366, count)), rng.integers(1, 1000, count) / 4]
            writer.write_table(pa.table(columns, schema=schema))
    return {}


def ours(path: str, **options: Any) -> Result | None:
    """The clock starts after the libraries and kernels have been loaded, by reading a small file."""
    import dtn
    from dtn.parallel.launch import local

    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "small")
        small.write_text("user,item,day,amount\nu,1,2024-01-01,1\n" if options else "1 1 1\n")
        dtn.read(small, comm=local(), **options)
    x = dtn.read(path, **options)
    result = {"seconds": x.read_seconds, "nnz": x.nnz, "sum": x.sum()}
    return None if x.group.process else result


def pandas(path: str, engine: str) -> Result:
    import pandas as pd

    start = time.perf_counter()
    table = pd.read_csv(path, engine=engine) if path.endswith(".csv") else pd.read_parquet(path)
    sums = table.groupby(MODES)["amount"].sum()
    return {"seconds": time.perf_counter() - start, "nnz": len(sums), "sum": float(sums.sum())}
