"""`dtn fit`."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import dtn
from dtn.cli import fitting, reading
from dtn.cli.convert import model_in
from dtn.cli.output import Json, print_json
from dtn.cli.signatures import option
from dtn.cli.startup import imported
from dtn.errors import CutShort, InputError
from dtn.fitting.options import Options
from dtn.fitting.room import require_room_for_samples
from dtn.io import sources
from dtn.io.sinks import uncompressed
from dtn.parallel import launch, memory, signals
from dtn.storage.atomic import check_output
from dtn.storage.names import chosen_name, is_model, name_for_unfinished_model

COMPILING = "compiling kernels for this machine, which takes a while; later runs reuse them"


def _default_output(data: Path) -> Path:
    name = uncompressed(Path(data.resolve().name.partition(":")[0]))
    endings = [".model.h5"] if name.suffix.lower() == ".h5" else [".h5", ".model.h5"]
    return chosen_name(
        [Path(name.stem + ending) for ending in endings], "dtn model", is_model, launch.world()
    )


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
    if run.bytes_read is not None:
        parts.append(
            f"read {memory.format_bytes(run.bytes_read)}, for {run.evaluations / run.nnz:.2%} of the entries"
        )
    return "; ".join([*parts, f"wrote {output}"])


@reading.with_options
@fitting.with_options(progress=True)
def command(
    data: reading.Data,
    output: Annotated[
        Path | None, option("The model file. Default: named after the data.", "--output", "-o")
    ] = None,
    json: Json = False,
    *,
    read: reading.Reader,
    options: dict[str, Any],
) -> None:
    """Fit a model to a tensor or to another model, and write it."""
    imported("dtn.api.fitting")
    from dtn.kernels import jit

    init, checkpoint = options["init"], options["checkpoint"]
    if init and (Path(init).suffix or Path(init).is_file()):
        options["init"] = dtn.load(init, comm=launch.world())
    else:
        Options(**options)  # a wrong option is refused before a large file is read
        require_room_for_samples(options["samples"] or 0, 2, launch.world())
    output, inputs = output or _default_output(data[0]), [*data, *([Path(init)] if init else [])]
    check_output(output, sources.inputs(inputs), launch.world())
    model = model_in(data, read, launch.world())
    kept = _kept_copy(checkpoint, output, inputs, data, read) if checkpoint and model is None else None
    # With no checkpoint, a signal during the reading finds nothing to save, and may end the run at once.
    with signals.deferred() if kept else nullcontext():
        x = model or (kept.tensor() if kept else read(data))
        if options["progress"]:
            jit.on_first_compile.append(lambda: print(COMPILING, file=sys.stderr, flush=True))
        with signals.deferred():
            fitted = dtn.fit(x, **options)
            del x
            if fitted.run.stop == "signal":
                output = name_for_unfinished_model(output, inputs, launch.world())
            fitted.save(output)
            status = launch.world().max(signals.exit_status())
            if kept:
                kept.keep()
    print_json(fitted.run) if json else print(_summary(fitted.run, output))
    if fitted.run.checkpoint:
        print(f"the same command resumes from {checkpoint}", file=sys.stderr)
        raise typer.Exit(os.EX_TEMPFAIL)
    if fitted.run.stop == "signal":
        raise CutShort(f"the fit was cut short, and {output} holds the best model so far", status)
