"""What looks on between sweeps: the progress display, the user's callback and the clock."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dtn.fitting.loop import Watcher
from dtn.fitting.parts import State
from dtn.fitting.plan import Plan
from dtn.networks.factorization import Record
from dtn.parallel.group import Group


@dataclass(frozen=True)
class Step:
    """What a callback gets. `model()` builds the model so far; every process makes that call."""

    sweep: int
    seconds: float
    fit: float | None
    samples: int | None
    model: Callable[[], Any]


def calling(callback: Callable[[Step], Any], plan: Plan) -> Watcher:
    def watch(state: State) -> str | None:
        def snapshot() -> Any:
            return plan.presented(replace(state.model, cores=list(state.model.cores)), state.schedule)

        last = state.history[-1]
        wish = callback(Step(last.sweep, last.seconds, last.fit, last.samples, snapshot))
        return "callback" if plan.x.group.any(wish) else None

    return watch


def until(deadline: float, group: Group) -> Watcher:
    return lambda _: "time_limit" if group.any(time.monotonic() >= deadline) else None


def _summary(entry: Record) -> str:
    fit = "" if entry.fit is None else f"fit {'' if entry.fit_is_exact else '~'}{entry.fit:.6f}  "
    return f"{fit}{'exact' if entry.samples is None else f'{entry.samples:,} samples'}  {entry.seconds:.2f} s"


@contextmanager
def progress(shown: bool, sweeps: int) -> Iterator[Watcher]:
    """A bar on a terminal, and a plain line for each sweep in a log."""
    if not shown:
        yield lambda _: None
    elif not sys.stderr.isatty():
        yield lambda state: print(
            f"sweep {len(state.history)}: {_summary(state.history[-1])}", file=sys.stderr
        )
    else:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        columns = "sweep", MofNCompleteColumn(), BarColumn(), "{task.description}"
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task("", total=sweeps)
            yield lambda state: bar.update(
                task, completed=len(state.history), description=_summary(state.history[-1])
            )


@contextmanager
def watching(plan: Plan, checkpoint: Watcher, deadline: float | None) -> Iterator[list[Watcher]]:
    """The watchers that a fit's options ask for."""
    options, group = plan.options, plan.x.group
    with progress(options.progress and group.process == 0, options.max_sweeps) as show:
        watchers = [show, checkpoint]
        if options.callback:
            watchers.append(calling(options.callback, plan))
        if deadline is not None:
            watchers.append(until(deadline, group))
        yield watchers
