"""Write this folder's files and their answers. It needs dtn 0.1.0 on the path; see README.md."""

import json
import shutil
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
from format_1 import (
    FOLDER,
    TRIPS,
    model_answers,
    noise,
    options_of,
    plain,
    predictions,
    projection,
    smooth,
    tensor,
    tensor_answers,
)

import dtn

CITIES = ["Åre", "007", "NA", "São Paulo", "東京", "=1+1", "Oslo", "a b"]

# Each name has its tensor and the options of its fit.
MODELS = {
    "cp": ("trips", {}),
    "tucker": ("trips", {"model": "tucker", "rank": [3, 2, 2]}),
    "tt": ("dense", {"model": "tt", "rank": None, "error": 0.1}),
    "tr": ("dense", {"model": "tr", "method": "als"}),
    "pitf": ("trips", {"model": "pitf"}),
    "network": ("trips", {"model": "ija,ab,kb->ijk"}),
    "sampled": ("dense", {"method": "sts-cp", "samples": 40}),
    "function": ("function", {"model": "tt", "samples": 40}),
    "float32": ("dense", {"dtype": "float32"}),
    "ridge": ("trips", {"ridge": 5.0}),
    "nonnegative": ("trips", {"nonnegative": True}),
    "nonnegative-mode": ("trips", {"nonnegative": ["time"], "model": "tucker"}),
    "poisson": ("trips", {"loss": "poisson"}),
    "missing-cp": ("trips", {"missing": True}),
    "missing-tucker": ("trips", {"missing": True, "model": "tucker"}),
    "missing-pitf": ("trips", {"missing": True, "model": "pitf"}),
    "missing-ridge": ("trips", {"missing": True, "ridge": 0.5, "offsets": False, "nonnegative": True}),
    "starts": ("trips", {"starts": 3}),
}
NEW_DATA = {"trips": "later-trips", "dense": "later-dense", "function": "later-dense"}

# Each name has its tensor, the options of its fit, and the sweeps after which it is stopped, over all starts.
CHECKPOINTS = {
    "auto-exact": ("trips", {}, 4),
    "auto-sampled-sparse": ("large-sparse", {"samples": 30, "max_sweeps": 30}, 3),
    "auto-sampled-dense": ("large-dense", {"samples": 30, "max_sweeps": 30}, 2),
    "auto-function": ("function", {"model": "tt", "samples": 40, "max_sweeps": 20}, 4),
    "auto-tucker": ("dense", {"model": "tucker"}, 1),
    "auto-pitf": ("trips", {"model": "pitf"}, 2),
    "auto-network": ("trips", {"model": "ija,ab,kb->ijk"}, 1),
    "als": ("trips", {"method": "als", "max_sweeps": 9, "tol": 0}, 3),
    "als-table": ("table", {"method": "als", "model": "tt", "ridge": 0.5, "max_sweeps": 9, "tol": 0}, 3),
    "als-fixed": ("trips", {"method": "als", "init": "cp.model", "fixed": ["line"], "tol": 0}, 2),
    "als-starts": ("dense", {"method": "als", "starts": 3, "max_sweeps": 5, "tol": 0}, 7),
    "als-converged": ("dense", {"method": "als", "tol": 1e-2}, None),
    "sts-cp": ("dense", {"method": "sts-cp", "samples": 40, "max_sweeps": 32, "tol": 0}, 27),
    "cp-arls-lev": ("trips", {"method": "cp-arls-lev", "samples": 40, "max_sweeps": 8, "tol": 0}, 3),
    "tr-als": ("dense", {"method": "tr-als", "model": "tr", "max_sweeps": 6, "tol": 0}, 3),
    "hooi": ("dense", {"method": "hooi", "model": "tucker", "max_sweeps": 4, "tol": 0}, 2),
    "leverage": ("trips", {"method": "leverage", "model": "tucker", "samples": 200, "max_sweeps": 12}, 6),
    "nonnegative": ("trips", {"nonnegative": True}, 3),
    "poisson": ("trips", {"loss": "poisson"}, 5),
    "missing-first-trial": ("trips", {"missing": True}, 2),
    "missing-searching": ("trips", {"missing": True}, 18),
    "missing-ridge": ("trips", {"missing": True, "model": "tucker", "ridge": 0.5}, 2),
}


def write_trips(path, days):
    """Whole fares, with cells that are absent and cells that are repeated."""
    fares, lines = np.ceil(2 * smooth((8, 6, 12))), ["city,line,time,fare"]
    for i, j, k in np.ndindex(fares.shape):
        chance = noise(k, i, j)
        for repeat in range((k in days) * (int(chance > 0.3) + int(chance > 0.95))):
            time = datetime(2024, 2, 24, 8 + j) + timedelta(k)
            lines.append(f"{CITIES[i]},{3 * j + 1},{time:%Y-%m-%dT%H:%M},{fares[i, j, k] + repeat:g}")
    path.write_text("\n".join(lines) + "\n")


def write_tensors(scratch):
    write_trips(FOLDER / "trips.csv", range(7))
    write_trips(scratch / "later.csv", range(7, 9))
    (scratch / "x.tns").write_text("1 1 1 1 2.5\n3 2 1 2 -1\n3 2 2 2 0\n")
    (scratch / "times.csv").write_text(
        "price,day,hour,month\n0.5,2024-03-01,2024-03-01T14:05,2024-01-15\n-2,2024-02-03,2024-03-01T16:00,2024-03-01\n"
    )
    gaps = smooth((4, 3, 2)).astype("float32")
    gaps[1, 2, 0] = np.nan
    tensors = {
        "trips": tensor("table"),
        "later-trips": dtn.read(scratch / "later.csv", **TRIPS),
        "dense": dtn.DenseTensor(smooth((9, 8, 7))),
        "later-dense": dtn.DenseTensor(smooth((9, 8, 9))[:, :, 7:]),
        "float32-gaps": dtn.DenseTensor(gaps),
        "one-based": dtn.read(scratch / "x.tns"),
        "numbers-and-times": dtn.read(scratch / "times.csv", modes=["price", "day", "hour:1h", "month:1mo"]),
        "cycles": dtn.read(scratch / "times.csv", modes=["day:weekday", "month:month"]),
    }
    for name, x in tensors.items():
        dtn.write(x, scratch / "x.h5")
        shutil.move(scratch / "x.h5", FOLDER / f"{name}.tensor")
    return {name: tensor_answers(tensor(name)) for name in tensors}


def write_model(name, data, options):
    x = tensor("table" if data == "trips" else data)
    dtn.fit(x, **{"rank": 2, "max_sweeps": 6, "threads": 1} | options).save(FOLDER / f"{name}.model")
    model = dtn.load(FOLDER / f"{name}.model")
    return {
        "data": data,
        "answers": model_answers(model),
        "score": model.score(tensor(data)),
        "new_data": NEW_DATA[data],
        "projection": projection(model, tensor(NEW_DATA[data])),
    }


def ending(model):
    run = model.run
    facts = {name: run[name] for name in ("fit", "deviance", "held_out_error", "stop", "sweeps")}
    return plain(facts | {"starts": len(run.starts), "predictions": predictions(model)})


def write_checkpoint(name, data, options, stop, scratch):
    case = {"data": data, "options": {"rank": 2, "threads": 1} | options}
    seen = []

    def is_due(step):
        seen.append(step.sweep)
        return len(seen) == stop

    for old in FOLDER.glob(f"{name}.checkpoint*"):
        old.unlink()
    paused = dtn.fit(
        tensor(data), **options_of(case), checkpoint=scratch / f"{name}.checkpoint", callback=is_due
    )
    assert bool(paused.run.checkpoint) == bool(stop), name
    for file in scratch.glob(f"{name}.checkpoint*"):
        shutil.copy(file, FOLDER)
    resumed = dtn.fit(tensor(data), **options_of(case), checkpoint=scratch / f"{name}.checkpoint")
    with h5py.File(FOLDER / f"{name}.checkpoint") as file:
        print(name, resumed.run.fit, resumed.run.sweeps, json.loads(file["record"][0])["schedule"])
    return case | {"next_sweep": stop and seen[-1] + 1, "ending": ending(resumed)}


def write_command(scratch):
    """`dtn fit` on three processes, which also keeps a copy of the table that it parsed."""
    shutil.copy(FOLDER / "trips.csv", scratch)
    options = "--modes city,line,time:1d --value fare --rank 2 --method als --tol 0 --max-sweeps 5"
    command = [sys.executable, "-m", "dtn", "fit", "trips.csv", *options.split(), "-o", "out.h5"]
    command += ["--checkpoint", "command.checkpoint"]
    assert subprocess.run(["mpiexec", "-n", "3", *command, "--time-limit", "0"], cwd=scratch).returncode == 75
    for file in scratch.glob("command.checkpoint*"):
        shutil.copy(file, FOLDER)
    subprocess.run(command, cwd=scratch, check=True)
    return {"options": options, "ending": ending(dtn.load(scratch / "out.h5"))}


def main(scratch):
    tensors = write_tensors(scratch)
    models = {name: write_model(name, *case) for name, case in MODELS.items()}
    checkpoints = {name: write_checkpoint(name, *case, scratch) for name, case in CHECKPOINTS.items()}
    checkpoints["command"] = write_command(scratch)
    for kind, cases in {"tensors": tensors, "models": models, "checkpoints": checkpoints}.items():
        lines = [f'"{name}": {json.dumps(case, ensure_ascii=False)}' for name, case in cases.items()]
        (FOLDER / f"{kind}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
