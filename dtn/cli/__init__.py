"""The command line. Each command is a module whose `command` parses, calls and prints."""

import atexit
import gc
import io
import logging
import os
import stat
import sys
import time
import traceback
from contextlib import nullcontext
from importlib import import_module
from typing import Any, NoReturn

import typer

from dtn.cli.startup import imported
from dtn.errors import CutShort, InputError
from dtn.parallel import launch, memory, signals
from dtn.terminal import InertStream, inert

COMMANDS = {
    "fit": "Fit a model to a tensor, and write it.",
    "similar": "List the nearest slices or fibers.",
    "predict": "Give the model's values at a table's coordinates.",
    "recommend": "List the labels of one mode with the largest values.",
    "evaluate": "Score a model on held-out data, beside a baseline.",
    "anomalies": "List the slices or entries that stand out.",
    "ranks": "Compare fits of several ranks.",
    "info": "Say what a tensor or model file holds.",
    "convert": "Write a tensor or a model in another format.",
    "generate": "Make a tensor with a planted model.",
    "report": "Write one HTML page on a model and its run.",
    "scaling": "Run a scaling study, or plot one.",
    "compile": "Compile the kernels once, before a large job.",
}
QUERIES = ("similar", "predict", "recommend")
STOP_GRACEFULLY = ("fit", "ranks")  # on a signal; the others must not go on with a half-made fit


def _application(wanted: str | None) -> typer.Typer:
    """Only the wanted command's module is imported; a module's `command` may be a Typer group."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def dtn() -> None:
        """Factor tensors, alone or under mpiexec or srun, and search the models."""

    for name, summary in COMMANDS.items():
        command = imported(f"dtn.cli.{name}").command if name == wanted else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, help=summary)
        else:
            app.command(name, short_help=summary)(command)
    return app


def _set_up_output() -> None:
    out: Any = sys.stdout
    if not launch.launched_first():  # so that everything is said once
        sys.stdout, sys.stderr = (open(os.devnull, "w") for _ in range(2))  # noqa: SIM115
    elif sys.stdout is sys.__stdout__ and not stat.S_ISREG(os.fstat(1).st_mode):
        # Pipes too, because one may end at a terminal, as a launcher's does.
        stream: Any = InertStream(out.buffer)
        sys.stdout = io.TextIOWrapper(stream, out.encoding, out.errors, line_buffering=True)
    logging.getLogger("dtn").addHandler(logging.StreamHandler())
    logging.getLogger("dtn").setLevel(logging.INFO)


def _is_light(arguments: list[str]) -> bool:
    """Whether the command only prints, and one process does it about as fast as many."""
    heavy = any(word.startswith(("-o", "--output", "--all", "--embeddings", "--data")) for word in arguments)
    return "--help" in arguments or (arguments[0] in QUERIES and not heavy)


def _run(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(import_module("dtn").__version__)
        return
    if arguments == ["--srun-mpi"]:
        print(launch.srun_type())
        return
    wanted = arguments[0] if arguments and arguments[0] in COMMANDS else None
    if wanted and _is_light(arguments):
        launch.stay_alone_in_a_shell()
    _set_up_output()
    if wanted:
        launch.world()
    with nullcontext() if wanted in STOP_GRACEFULLY else signals.never_deferred():
        _application(wanted)(arguments or ["--help"], prog_name="dtn")


def _fail(message: str, status: int) -> NoReturn:
    """Say it once if every process failed. If only some did, say it here, and end the others."""
    message = inert(message)
    print(message, file=sys.stderr, flush=True)
    if not launch.all_failed():
        if not launch.launched_first():
            print(message, file=sys.__stderr__, flush=True)
        time.sleep(0.2)  # for the launcher to pass the message on
        launch.abort(status)
    sys.exit(status)


def main() -> None:
    """Exit status: 0 done, 2 bad input or usage, 75 stopped with a checkpoint, 128 + a signal, else 1."""
    atexit.register(gc.freeze)  # which spares the interpreter a last, useless search for garbage
    try:
        _run(sys.argv[1:])
    except InputError as error:
        _fail(f"dtn: {error}", 2)
    except CutShort as stop:
        _fail(f"dtn: {stop}", stop.status)
    except MemoryError as error:
        limit = memory.format_bytes(memory.allowance(launch.local()))
        _fail(f"dtn: out of memory, of which a process has at most {limit}. {error}".rstrip(), 1)
    except OSError as error:
        _fail(f"dtn: {error.strerror if error.strerror and not error.filename else error}", 1)
    except Exception:
        _fail(traceback.format_exc().rstrip(), 1)
    except KeyboardInterrupt:
        _fail("dtn: interrupted", 130)
    except SystemExit as request:
        if request.code in (1, 130):  # Typer's for a closed pipe and for Ctrl-C, which may reach one process
            launch.abort(request.code)
        raise
