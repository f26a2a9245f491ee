"""`dtn fit`."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import dtn
from dtn.cli import reading
from dtn.cli.output import Json, print_json
from dtn.errors import InputError
from dtn.io import sources
from dtn.parallel import launch, signals
from dtn.storage.atomic import check_output

COMPILING = "compiling kernels for this machine, which takes a while; later runs reuse them"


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


def parse_nonnegative(everywhere: bool, modes: str | None) -> bool | list[str]:
    if everywhere and modes:
        raise InputError("give --nonnegative for every mode, or --nonnegative-modes for some, not both")
    return modes.split(",") if modes else everywhere


def _default_output(data: Path) -> Path:
    name = Path(data.resolve().name.partition(":")[0])
    name = name.with_suffix("") if name.suffix.lower() in (".gz", ".bz2", ".zst") else name
    return Path(name.stem + (".model.h5" if name.suffix.lower() == ".h5" else ".h5"))


def _kept_copy(
    checkpoint: Path, output: Path, inputs: list[Any], data: list[Path], read: reading.Reader
) -> Any:
    from dtn.io.kept_copy import KeptCopy, copy_path

    check_output(checkpoint, sources.inputs(inputs), launch.world())
    if output.resolve() in (checkpoint.resolve(), copy_path(checkpoint).resolve()):
        raise InputError(f"the model and the checkpoint cannot both go to {output}; choose another name")
    return KeptCopy(checkpoint, data, read.given, launch.world())


def _summary(run: Any, output: Path) -> str:
    parts = [f"fit {run.fit:.6f}{'' if run.fit_is_exact else ' (an estimate)'}"]
    parts[0] += f" after {run.sweeps} sweep{'s' * (run.sweeps != 1)} ({run.stop})"
    if run.model not in ("cp", "pitf"):
        ranks = [f"{k}={v}" for k, v in run.rank.items()] if isinstance(run.rank, dict) else run.rank
        parts.append(f"ranks {','.join(map(str, ranks)) if isinstance(ranks, list | tuple) else ranks}")
        parts.append(f"compression {run.compression:,.{0 if run.compression >= 100 else 2}f}")
    for name, words in (("held_out_error", "held-out error"), ("deviance", "deviance")):
        if run.get(name) is not None:
            parts.append(f"{words} {run[name]:.6g}")
    return "; ".join([*parts, f"wrote {output}"])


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
    offsets: Annotated[bool, option("With --missing: fit an offset for each label too.")] = True,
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
    from dtn.kernels import jit

    options = {name: value for name, value in locals().items() if name in Settings.__annotations__}
    options["rank"], options["fixed"] = parse_rank(rank), fixed.split(",") if fixed else ()
    options["nonnegative"] = parse_nonnegative(nonnegative, nonnegative_modes)
    if init and (Path(init).suffix or Path(init).is_file()):
        options["init"] = dtn.load(init, comm=launch.world())
    else:
        Settings(**options)  # a wrong option is refused before a large file is read
    output, inputs = output or _default_output(data[0]), [*data, *([Path(init)] if init else [])]
    check_output(output, sources.inputs(inputs), launch.world())
    kept = _kept_copy(checkpoint, output, inputs, data, read) if checkpoint else None
    # With no checkpoint, a signal during the reading finds nothing to save, and may end the run at once.
    with signals.deferred() if kept else nullcontext():
        x = kept.tensor() if kept else read(data)
        if progress:
            jit.on_first_compile.append(lambda: print(COMPILING, file=sys.stderr, flush=True))
        with signals.deferred():
            fitted = dtn.fit(x, **options)
            del x
            fitted.save(output)
            if kept:
                kept.keep()
    print_json(fitted.run) if json else print(_summary(fitted.run, output))
    if fitted.run.checkpoint:
        print(f"the same command resumes from {checkpoint}", file=sys.stderr)
        raise typer.Exit(os.EX_TEMPFAIL)
