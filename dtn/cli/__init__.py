"""The command line. Each command is a module whose `command` parses, calls and prints."""

import logging
import os
import sys
import time
import traceback
from importlib import import_module
from typing import NoReturn

import typer

from dtn.errors import InputError
from dtn.parallel import launch

COMMANDS = {
    "fit": "Fit a model to a tensor, and write it.",
    "similar": "List the nearest slices or fibers.",
    "predict": "Give the model's values at a table's coordinates.",
    "recommend": "List the labels of one mode with the largest values.",
    "anomalies": "List the slices or entries that the model explains worst.",
    "ranks": "Compare fits of several ranks.",
    "info": "Say what a tensor or model file holds.",
    "convert": "Write a tensor or a model in another format.",
    "generate": "Make a tensor with a planted model.",
    "report": "Write one HTML page on a run and its model.",
    "scaling": "Run a scaling study, or plot one.",
}


def _application(wanted: str | None) -> typer.Typer:
    """Only the wanted command's module is imported; a module's `command` may be a Typer group."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def dtn() -> None:
        """Factor tensors, alone or under mpiexec or srun, and search the models."""

    for name, summary in COMMANDS.items():
        command = import_module(f"dtn.cli.{name}").command if name == wanted else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, help=summary)
        else:
            app.command(name, short_help=summary)(command)
    return app


def _run(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(import_module("dtn").__version__)
        return
    wanted = arguments[0] if arguments and arguments[0] in COMMANDS else None
    if not launch.launched_first():  # so that everything is said once
        sys.stdout, sys.stderr = (open(os.devnull, "w") for _ in range(2))  # noqa: SIM115
    if wanted:
        launch.world()
    logging.getLogger("dtn").addHandler(logging.StreamHandler())
    logging.getLogger("dtn").setLevel(logging.INFO)
    _application(wanted)(arguments or ["--help"], prog_name="dtn")


def _fail(message: str, status: int) -> NoReturn:
    """Say it once if every process failed. If only some did, say it here, and end the others."""
    print(message, file=sys.stderr, flush=True)
    if not launch.all_failed():
        if not launch.launched_first():
            print(message, file=sys.__stderr__, flush=True)
        time.sleep(0.2)  # for the launcher to pass the message on
        launch.abort(status)
    sys.exit(status)


def main() -> None:
    """Exit status: 0 done, 2 bad input or usage, 75 stopped with a checkpoint, 130 Ctrl-C, else 1."""
    try:
        _run(sys.argv[1:])
    except InputError as error:
        _fail(f"dtn: {error}", 2)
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
