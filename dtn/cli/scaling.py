"""`dtn scaling run` and `dtn scaling plot`."""

import csv
import logging
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from dtn.cli import reading
from dtn.cli.fitting import parse_rank
from dtn.cli.output import Json, print_json, print_table
from dtn.cli.signatures import option
from dtn.errors import InputError, flag, unknown
from dtn.parallel import launch, memory, subsets
from dtn.scaling import results
from dtn.storage.atomic import check_output, replacing
from dtn.storage.names import chosen_name, is_figure, opens_with

command = typer.Typer(rich_markup_mode=None)
HEADER = (
    *("processes", "seconds", "least", "most", "speed-up", "efficiency", "waiting", "calls", "received"),
    *("evaluating", "memory", "work", ""),
)
IMAGES = ("png", "pdf", "svg")
SHAPES = {"sparse": [50_000, 100_000, 5_000], "dense": [256] * 3, "similarity": [1000] * 4}


def _counts(text: str, name: str) -> list[int]:
    if not all(part.strip().isdecimal() and int(part) for part in text.split(",")):
        raise InputError(f"--{name} must be whole numbers above 0, as in 1,2,4, not {text!r}")
    return [int(part) for part in text.split(",")]


def _relaunch(count: int, threads: int) -> None:
    """This command again, for one point, under the MPI library's launcher."""
    beside = shutil.which("mpiexec", path=Path(sys.executable).parent)
    launcher = shlex.split(os.environ.get("MPIEXEC", "")) or [beside or "mpiexec"]
    if not shutil.which(launcher[0]):
        raise InputError(f"there is no {launcher[0]}; start the study under mpiexec or srun")
    crowded = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
    environment = {**(crowded if count * threads > len(launch.visible_cores()) else {}), **os.environ}
    again = [sys.executable, "-m", "dtn", *sys.argv[1:], "--processes", str(count)]
    if status := subprocess.run([*launcher, "-n", str(count), *again], env=environment).returncode:
        raise typer.Exit(status)


@command.command()
@reading.with_options
def run(
    data: Annotated[list[Path] | None, typer.Argument(help="A tensor. Without it, one is generated.")] = None,
    output: Annotated[Path, option("The folder for the runs.", "--output", "-o")] = Path("scaling"),
    job: Annotated[str, option("fit, or similarity for pairs of fibers of a Tucker model.")] = "fit",
    weak: Annotated[bool, option("Grow the job with the processes.", "--weak")] = False,
    processes: Annotated[str | None, option("As in 1,2,4. Default: doublings up to all.")] = None,
    runs: Annotated[int, option("Timed runs at each point.", "--runs")] = 3,
    nnz: Annotated[float, option("Generated nonzeros; with --weak, for each process.")] = 2e6,
    dense: Annotated[bool, option("Generate a dense tensor instead.", "--dense")] = False,
    model: Annotated[str | None, option("As for `dtn fit`.")] = None,
    rank: Annotated[
        str | None, option("As for `dtn fit`; for similarity, the core's side. Default: 25.")
    ] = None,
    error: Annotated[float | None, option("As for `dtn fit`, in place of a rank.")] = None,
    method: Annotated[str | None, option("As for `dtn fit`. Default: als, or auto with --error.")] = None,
    samples: Annotated[int | None, option("For a sampled method. Default: 65536.")] = None,
    sweeps: Annotated[int | None, option("Sweeps in each run. Default: 10; auto stops by itself.")] = None,
    pairs: Annotated[int, option("Similarity queries; with --weak, for each process.")] = 2048,
    mode_growth: Annotated[float | None, option("Weak: modes grow as P to this. Default: 1/order.")] = None,
    sample_growth: Annotated[float, option("Weak: samples grow as P to this power.")] = 0.0,
    threads: Annotated[int, option("Threads in each process.")] = 1,
    seed: Annotated[int, option("Of the tensor, the start and the samples.")] = 0,
    *,
    read: reading.Reader,
) -> None:
    """Time one job on several numbers of processes. --shape gives the sizes of what is generated."""
    from dtn.scaling.study import Study, point

    given = {name: value for name, value in locals().items() if name in Study.__annotations__}
    shape = read.given.get("shape") or SHAPES[job if job == "similarity" else "dense" if dense else "sparse"]
    if not data and (stray := read.given.keys() - {"shape"}):
        hint = "; --runs sets how often a point is timed" * ("repeats" in stray)
        raise InputError(f"{flag(min(stray))} applies only to a file{hint}")
    if runs < 1 or not float(nnz).is_integer():
        raise InputError("--runs and --nnz must be whole numbers above 0")
    given |= {"data": [str(path) for path in data or ()], "read": read.given, "shape": shape, "nnz": int(nnz)}
    given["rank"] = parse_rank(rank) if rank else 25 if error is None else None
    given["method"] = method or ("als" if error is None else "auto")
    given["mode_growth"] = 1 / len(shape) if mode_growth is None else mode_growth
    study, world = Study(**given), launch.world()
    most = world.size if launch.launched() else max(1, len(launch.visible_cores()) // threads)
    counts = (
        _counts(processes, "processes") if processes else {most, *(1 << k for k in range(most.bit_length()))}
    )
    if launch.launched() and max(counts) > world.size:
        raise InputError(f"--processes asks for {max(counts)}, but {world.size} were launched")
    with world.agreed():
        _make_folder(output)
    check_output(output / "run.json", (), world)
    for count in sorted(set(counts)):
        if count > world.size:
            _relaunch(count, threads)
            continue
        with subsets.first_processes(world, count, threads) as group:
            if group and (found := point(study, group, runs, read)) and group.process == 0:
                results.save(found, output)
                times = " ".join(f"{timed['seconds']:.4g}" for timed in found["runs"])
                crowded = " (more processes than cores)" * found["oversubscribed"]
                logging.getLogger("dtn").info(f"{count} x {threads} threads: {times} s{crowded}")


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None


def _cells(row: dict[str, Any]) -> list[Any]:
    def rounded(*names: str) -> list[float | None]:
        return [row[name] and float(f"{row[name]:.3g}") for name in names]

    return [
        row["processes"],
        *rounded("seconds", "least", "most", "speedup", "efficiency", "waiting"),
        row["calls"] and round(row["calls"]),
        memory.format_bytes(row["bytes"]),
        *rounded("evaluate_seconds"),
        memory.format_bytes(row["memory"]),
        *rounded("imbalance"),
        "more processes than cores" * row["oversubscribed"],
    ]


@command.command()
def plot(
    runs: Annotated[list[Path], typer.Argument(help="Folders or files that `dtn scaling run` wrote.")],
    output: Annotated[Path | None, option("A folder. Default: that of the runs.", "--output", "-o")] = None,
    image: Annotated[str, option("png, pdf or svg.")] = "png",
    json: Json = False,
) -> None:
    """Print a table of the runs, and write it as CSV, with a figure for each study."""
    if image not in IMAGES:
        raise unknown("image format", image, IMAGES)
    studies, folder = results.load(runs), output or (runs[0] if runs[0].is_dir() else runs[0].parent)
    rows = [{"study": series.name, **row} for series in studies for row in series.rows]
    if json:
        print_json(rows)
    for series in () if json else studies:
        print(f"{series.name}: {results.description(series.study)}")
        print_table(HEADER, map(_cells, series.rows))
    world = launch.world()
    table = chosen_name([folder / "scaling.csv"], "table of a study", opens_with("study,processes,"), world)
    drawn = [series for series in studies if any(row["seconds"] for row in series.rows)]
    figures = [chosen_name([folder / f"{each.name}.{image}"], "figure", is_figure, world) for each in drawn]
    with world.agreed():
        if world.process == 0:
            _make_folder(folder)
            with replacing(table) as temporary, open(temporary, "w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)
            from dtn.scaling.plots import draw

            for series, figure in zip(drawn, figures, strict=True):
                draw(series, figure)
            logging.getLogger("dtn").info(f"wrote scaling.csv and the figures in {folder}")
