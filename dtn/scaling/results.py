"""The files of a study's points, and the table that is made from them."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from dtn.errors import InputError
from dtn.storage.atomic import replacing
from dtn.storage.records import plain

FORMAT = "dtn scaling 1"
PHASES = ("read", "prepare", "start", "sample", "solve", "queries", "evaluate", "finish")


def _name(study: dict[str, Any]) -> str:
    """Studies that differ in any setting have different names."""
    what = study["method"] if study["job"] == "fit" else study["job"]
    checksum = zlib.crc32(json.dumps(study, sort_keys=True).encode())
    return f"{'weak' if study['weak'] else 'strong'}-{what}-{checksum:08x}"


def unit_of(study: dict[str, Any]) -> str:
    """What the study's seconds are for: a "sweep", a whole "fit", or a "batch" of queries."""
    return study.get("unit", "sweep" if study["job"] == "fit" else "batch")


def save(point: dict[str, Any], folder: Path) -> None:
    """A point that is run again gets a file of its own, and its repeats count with the earlier ones."""
    point = plain(point)
    stem = f"{_name(point['study'])}-p{point['processes']}"
    number = 1
    while (path := folder / f"{stem}-{number}.json").exists():
        number += 1
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(point, indent=1))


@dataclass
class Series:
    """One study, with a row for each number of processes."""

    name: str
    study: dict[str, Any]
    rows: list[dict[str, Any]]


def _row(points: list[dict[str, Any]]) -> dict[str, Any]:
    points = [point for point in points if not point["oversubscribed"]] or points
    point, runs = points[-1], [run for point in points for run in point["runs"]]
    crowded, seconds = point["oversubscribed"], [run["seconds"] for run in runs]

    def phase(name: str) -> float:
        return median(run["phases"].get(name, {"seconds": [0.0] * 3})["seconds"][1] for run in runs)

    def typical(name: str) -> float | None:
        """None for runs by a version that did not record it."""
        amounts = [run[name] for run in runs if name in run]
        return median(amounts) if amounts else None

    times: dict[str, float | None] = {"seconds": median(seconds), "least": min(seconds), "most": max(seconds)}
    times["waiting"] = typical("waiting")
    times |= {f"{name}_seconds": phase(name) for name in PHASES}
    times["compile_seconds"] = point["compile_seconds"]
    _, mean, most = runs[0]["phases"].get("sweeps", {}).get("work", (0, 0, 0))
    return {
        "processes": point["processes"],
        "threads": point["study"]["threads"],
        "hosts": point["hosts"],
        "oversubscribed": crowded,
        "shape": "x".join(map(str, point["size"]["shape"])),
        **{name: point["size"].get(name) for name in ("nnz", "samples", "pairs")},
        "repeats": len(runs),
        "unit": unit_of(point["study"]),
        **(dict.fromkeys(times) if crowded else times),
        "speedup": None,
        "efficiency": None,
        "bytes": round(max(run["bytes"] for run in runs)),
        "calls": typical("calls"),
        "evaluate_bytes": runs[0]["phases"].get("evaluate", {"bytes": [0] * 3})["bytes"][2],
        "sweeps": typical("sweeps"),
        "result": typical("result"),
        "memory": max(
            part["memory"][2] for run in runs for part in run["phases"].values() if "memory" in part
        ),
        "imbalance": most / mean if mean else None,
    }


def _series(name: str, points: list[dict[str, Any]]) -> Series:
    """Speed-up counts from the fewest processes, which are taken as perfectly efficient."""
    study, counts = points[0]["study"], sorted({point["processes"] for point in points})
    rows = [_row([point for point in points if point["processes"] == count]) for count in counts]
    timed = [row for row in rows if row["seconds"]]
    for row in timed:
        ratio = timed[0]["seconds"] / row["seconds"]
        row["speedup"] = ratio * (row if study["weak"] else timed[0])["processes"]
        row["efficiency"] = row["speedup"] / row["processes"]
    return Series(name, study, rows)


def load(paths: Sequence[Path]) -> list[Series]:
    """From the files of points, or folders of them."""
    studies: dict[str, list[dict[str, Any]]] = {}
    files = [file for path in paths for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    if not files:
        raise InputError(f"{paths[0]} holds no runs; `dtn scaling run` makes them")
    for file in files:
        try:
            point = json.loads(file.read_bytes())
            if point["format"] != FORMAT:
                raise ValueError
            _row([point])
            studies.setdefault(_name(point["study"]), []).append(point)
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{file} is no run of `dtn scaling run`") from None
    return [_series(name, points) for name, points in studies.items()]


def description(study: dict[str, Any]) -> str:
    """What was pinned, and what grew."""
    if study["job"] == "similarity":
        what = f"{study['pairs']:,} pairs{' a process' * study['weak']} in a Tucker core of "
        return f"{what}{study['rank']}^{len(study['shape'])}"
    size = f"to an error of {study['error']:g}" if study.get("error") else f"of rank {study['rank']}"
    timed = f"{study['sweeps']} sweeps" if unit_of(study) == "sweep" else "the whole fit"
    what = f"{study['method']}, {study['model']} {size}, {timed}, "
    if study["data"]:
        return what + Path(study["data"][0]).name
    what += (
        f"dense {'x'.join(map(str, study['shape']))}" if study.get("dense") else f"{study['nnz']:,} nonzeros"
    )
    growth = (
        f" a process; modes grow as P^{study['mode_growth']:.3g}, samples as P^{study['sample_growth']:.3g}"
    )
    return what + growth * study["weak"]
