"""`dtn fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import dtn
from dtn.cli import reading
from dtn.cli.output import Json, print_json
from dtn.errors import InputError
from dtn.parallel import launch
from dtn.storage.atomic import check_output


def option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def parse_rank(text: str | None) -> Any:
    """`25`, `30,30,10` or `a=8,b=6`."""
    if text is None:
        return None
    try:
        if "=" in text:
            return {bond.strip(): int(rank) for bond, rank in (part.split("=") for part in text.split(","))}
        return [int(part) for part in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--rank must look like 25, 30,30,10 or a=8,b=6, not {text!r}") from None


def _default_output(data: Path) -> Path:
    name = Path(data.resolve().name.partition(":")[0])
    name = name.with_suffix("") if name.suffix.lower() in (".gz", ".bz2", ".zst") else name
    return Path(name.stem + (".model.h5" if name.suffix.lower() == ".h5" else ".h5"))


@reading.with_options
def command(
    data: reading.Data,
    rank: Annotated[
        str | None, option("One for every bond, a list, or by letter: 25, 30,30,10, a=8,b=6.")
    ] = None,
    output: Annotated[
        Path | None, option("The model file. Default: named after the data.", "--output", "-o")
    ] = None,
    model: Annotated[
        str | None, option("cp (default), tucker, tt, tr, pitf, or an einsum expression.")
    ] = None,
    method: Annotated[str, option("auto, als, leverage, product, or a published name.")] = "auto",
    samples: Annotated[int | None, option("Rows drawn for one solve.")] = None,
    error: Annotated[
        float | None, option("In place of --rank, for tucker and tt: the relative error.")
    ] = None,
    max_sweeps: Annotated[int, option("The most sweeps.")] = 100,
    tol: Annotated[float, option("Stop when a sweep changes the fit by less; 0 never does.")] = 1e-5,
    time_limit: Annotated[float | None, option("Stop after the sweep that passes so many seconds.")] = None,
    seed: Annotated[int, option("The same seed, processes and threads give the same model.")] = 0,
    init: Annotated[str | None, option("A named start, or a model file.")] = None,
    ridge: Annotated[float | None, option("The weight of the cores' squared norms.")] = None,
    nonnegative: Annotated[bool, option("Keep every core nonnegative.", "--nonnegative")] = False,
    nonnegative_modes: Annotated[str | None, option("Keep only these modes nonnegative.")] = None,
    loss: Annotated[str, option("squared or poisson.")] = "squared",
    missing: Annotated[bool, option("Absent entries and NaN are unknown, not zero.", "--missing")] = False,
    fixed: Annotated[str | None, option("Modes that keep the values of --init.")] = None,
    starts: Annotated[int, option("Fit from so many starts, and keep the best.")] = 1,
    dtype: Annotated[str | None, option("float32 or float64.")] = None,
    threads: Annotated[
        int | None, option("Threads in each process. Default: the cores it was given.")
    ] = None,
    checkpoint: Annotated[Path | None, option("Save progress here; the same command resumes.")] = None,
    progress: Annotated[bool, option("Show each sweep on standard error.")] = True,
    json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """Fit a model to a tensor, and write it."""
    from dtn.fitting.settings import Settings

    options = {name: value for name, value in locals().items() if name in Settings.__annotations__}
    options["rank"], options["fixed"] = parse_rank(rank), fixed.split(",") if fixed else ()
    options["nonnegative"] = nonnegative_modes.split(",") if nonnegative_modes else nonnegative
    if init and (Path(init).suffix or Path(init).is_file()):
        options["init"] = dtn.load(init, comm=launch.world())
    else:
        Settings(**options)  # a wrong option is refused before a large file is read
    output = output or _default_output(data[0])
    check_output(output, [*data, *([init] if init else [])], launch.world())
    fitted = dtn.fit(read(data), **options)
    fitted.save(output)
    run = fitted.run
    if json:
        print_json(run)
    else:
        estimate = "" if run.fit_is_exact else " (an estimate)"
        print(f"fit {run.fit:.6f}{estimate} after {run.sweeps} sweeps ({run.stop}); wrote {output}")
