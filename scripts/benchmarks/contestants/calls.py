"""The Python call of each feature that features.py times, and the files that they start from."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import dtn
from dtn.parallel.launch import world

FIT: dict[str, Any] = {"rank": 16, "max_sweeps": 5}


def _write_events(path: Path, rows: int, users: int, items: int, seed: int) -> None:
    """Users of 20 tastes, who choose among the items of their taste. Both have heavy tails."""
    rng = np.random.default_rng(seed)
    user = (users * rng.random(rows) ** 2).astype(int)
    item = (items // 20 * rng.random(rows) ** 3).astype(int) * 20 + user % 20
    day = np.datetime64("2024-01-01") + rng.integers(0, 90, rows)
    events = zip(
        user.tolist(), item.tolist(), day.astype(str), rng.geometric(0.4, rows).tolist(), strict=True
    )
    path.write_text("user,item,day,amount\n" + "".join("u{},i{},{},{}\n".format(*event) for event in events))


def read(path: str = "events.csv") -> Any:
    return dtn.read(path, modes=["user", "item", "day"], value="amount")


def load() -> Any:
    return dtn.load("model.h5", world())


def prepare(folder: str, rows: int) -> dict[str, Any]:
    """Write the files, and a tiny copy of them on which a call can load its libraries and kernels."""
    for place, count in ((Path(folder), rows), (Path(folder, "tiny"), 5000)):
        place.mkdir()
        os.chdir(place)
        _write_events(Path("events.csv"), count, count // 10, count // 50, seed=0)
        _write_events(Path("held.csv"), count // 10, count // 10, count // 50, seed=1)
        dtn.fit(read(), **FIT).save("model.h5")
    return {}


def _predict() -> None:
    from pyarrow import csv

    load().predict(csv.read_csv("events.csv"))


def _similar_all() -> None:
    model = load()
    model.similarity("item").top(np.arange(model.shape[1]), 10)


def _algebra() -> None:
    model = load()
    (model - 0.5 * model).sum("day").norm()
    model.inner(model)


CALLS: dict[str, Callable[[], object]] = {
    "info": lambda: read().norm(),
    "convert": lambda: dtn.write(read(), "out.h5"),
    "fit": lambda: dtn.fit(read(), **FIT).save("out.h5"),
    "poisson": lambda: dtn.fit(read(), **FIT, loss="poisson").save("out.h5"),
    "softmax": lambda: dtn.fit(read(), **FIT, loss="softmax", target="item").save("out.h5"),
    "ranks": lambda: dtn.ranks(read(), [2, 4], starts=2, max_sweeps=5),
    "similar": lambda: load().similar({"user": "u1"}),
    "similar_data": lambda: load().similar({"user": "u1"}, data=read()),
    "similar_all": _similar_all,
    "recommend": lambda: load().recommend({"user": "u1"}, "item", seen=read()),
    "predict": _predict,
    "evaluate": lambda: load().evaluate(read("held.csv"), seen=read()),
    "evaluate_ranking": lambda: load().evaluate(read("held.csv"), "item", seen=read()),
    "odd_entries": lambda: load().anomalies(read()),
    "odd_slices": lambda: load().anomalies(read(), "user"),
    "report": lambda: load().report("out.html"),
    "export": lambda: load().export("out.csv"),
    "select": lambda: load().select({"day": "2024-03-01"}).save("out.h5"),
    "project": lambda: load().project(read("held.csv"), "user"),
    "algebra": _algebra,
    "rounding": lambda: dtn.fit(load(), rank=8, model="tt"),
}


def timed(feature: str, folders: list[str]) -> dict[str, list[float]] | None:
    """The CPU seconds of a call in each folder, after one that loads the libraries and kernels."""
    seconds = []
    for folder in (Path(folders[0], "tiny"), *folders):
        os.chdir(folder)
        start = time.process_time()
        CALLS[feature]()
        seconds.append(world().sum(time.process_time() - start))
    return None if world().process else {"seconds": seconds[1:]}
