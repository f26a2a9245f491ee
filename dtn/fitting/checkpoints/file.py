"""When a fit's state is saved, and how it is read back."""

import json
import logging
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from dtn.arrays import padded_copy
from dtn.errors import InputError
from dtn.fitting.checkpoints.identity import difference, identity
from dtn.fitting.checkpoints.migration import VERSION, migrated
from dtn.fitting.meter import Meter
from dtn.fitting.options import Options
from dtn.fitting.parts import State
from dtn.fitting.schedules.exact import Schedule
from dtn.layouts import Tensor
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization, Record
from dtn.networks.renaming import renamed
from dtn.parallel import signals
from dtn.parallel.group import Group
from dtn.storage.atomic import check_output, remove_leftovers
from dtn.storage.factorizations import read_factorization, write_factorization
from dtn.storage.hdf5 import expect, reading, writing
from dtn.storage.records import plain

LEAST_INTERVAL = 10.0  # seconds between two saves
TIME_SHARE = 0.02  # the most of a run's time that goes to saving
MOMENTS = ("slope_means", "slope_squares")  # the names of `State.moments` in the file


def next_save(began: float) -> float:
    """When to save again, after a save that began at this time and has just ended."""
    now = time.monotonic()
    return now + max(LEAST_INTERVAL, (now - began) / TIME_SHARE)


def of_another_fit(path: Path | None, reason: str) -> InputError:
    return InputError(f"the checkpoint {path} is of another fit: {reason}. Remove it, or choose another name")


def _as_held(stored: Factorization, blank: Factorization) -> Factorization:
    """A model from a file, with its rows where the loop has them."""

    def held(core: Core) -> Core:
        core = core.moved(blank.group, None)
        if core.positions is None:
            return Core(np.array(core.values))
        return Core.from_padded(padded_copy(core.matrix), core.values.shape[1:], np.array(core.positions))

    return replace(blank, cores=list(map(held, stored.cores)))


def as_resumed(options: Options, group: Group) -> Options:
    """If the offsets are left to dtn, a checkpoint keeps its own. Version 1 had them by default."""
    if options.checkpoint is None or options.offsets is not None:
        return options
    path, offsets = Path(options.checkpoint), None
    with group.agreed():
        if group.process == 0 and path.is_file() and path.stat().st_size:
            with reading(path, "checkpoint") as root:
                offsets = root.record()["identity"]["facts"].get("offsets")
    return replace(options, offsets=group.broadcast(offsets))


class Checkpoint:
    """Stops a run on a signal, and keeps its checkpoint if it has one. Every process makes every call.

    Each start has a file of its own. `start` counts from 0.
    """

    def __init__(self, x: Tensor, options: Options, meter: Meter, start: int) -> None:
        self.group, self.options, self.meter = x.group, options, meter
        self.path: Path | None = None
        self._due = 0.0  # the time of the next save
        self._saved = -1, False  # the sweeps in the file, and whether they had converged
        self._before_other_ending = False
        if options.checkpoint is None:
            return
        self.path = Path(f"{options.checkpoint}.start-{start + 1}" if start else options.checkpoint)
        check_output(self.path, (), self.group)
        with meter.phase("checkpoint"):
            self._identity = identity(x, options)
            self._record = self._checked_record(self.path)
        remove_leftovers(self.path, self.group)

    def _checked_record(self, path: Path) -> Record | None:
        record = None
        with self.group.agreed():
            if self.group.process == 0 and path.exists() and path.stat().st_size:
                with reading(path, "checkpoint") as root:
                    record = root.record(object_hook=Record)
                    if record.version > VERSION:
                        self._refuse("a later version of dtn wrote it")
                    record = migrated(record, self.options, has_best="best" in root)
                    if reason := difference(record.identity, self._identity):
                        self._refuse(reason)
        return self.group.broadcast(record)

    def _refuse(self, reason: str) -> NoReturn:
        raise of_another_fit(self.path, reason)

    def restored(self, blank: Factorization, schedule: Schedule) -> State | None:
        """The state to resume from, if there is one."""
        if self.path is None or (record := self._record) is None:
            return None
        group, schedule = self.group, deepcopy(schedule)
        with group.agreed(), reading(self.path, "checkpoint", verify=True) as root:
            expect(root.record()["history"] == record.history, "another run is writing it")
            stored = {
                name: read_factorization(root.child(name), group, blank.axes)
                for name in ("model", "best", *MOMENTS)
                if name in root
            }
        models = {}
        for name, model in stored.items():
            if (same := renamed(model, blank.network)) is None or same.network != blank.network:
                self._refuse("its ranks differ")
            models[name] = _as_held(same, blank)
        vars(schedule).update(
            {name: record.schedule[name] for name in schedule.state() if name in record.schedule}
        )
        state = State(models["model"], schedule, record.history, models.get("best"), record.best_fit)
        state.moments = [models[name] for name in MOMENTS if name in models]
        for name, seconds in record.seconds.items():  # they include those of the earlier starts
            self.meter.seconds[name] = max(self.meter.seconds[name], seconds)
        state.converged = record.converged_at is not None and self.options.tol >= record.converged_at
        self._saved = len(state.history), state.converged
        self._before_other_ending = self._ending_differs(state)
        group.say(f"resuming from {self.path}, after sweep {len(state.history)}", logging.INFO)
        return state

    def _save(self, path: Path, state: State, converged: bool = False) -> None:
        began, seconds = time.monotonic(), self.meter.slowest()
        record = {
            "version": VERSION,
            "identity": self._identity,
            "schedule": state.schedule.state(),
            "history": state.history,
            "best_fit": state.best_fit,
            "converged_at": self.options.tol if converged else None,
            "seconds": {name: seconds[name] for name in ("sweeps", "sample", "solve") if name in seconds},
        }
        with self.meter.phase("checkpoint"), writing(path, self.group, "checkpoint") as root:
            # Not `root.record`, which would drop a schedule's infinities.
            root.array("record", np.array([json.dumps(record, default=plain).encode()]))
            for name, model in (
                ("model", state.model),
                ("best", state.best),
                *zip(MOMENTS, state.moments, strict=False),
            ):
                if model is not None:
                    write_factorization(root.child(name), model, with_axes=False)
        self._saved = len(state.history), converged
        self._due = next_save(began)

    def _ending_differs(self, state: State) -> bool:
        """Whether the next sweep is the last, and differs from the one that a longer run would make."""
        number = len(state.history) + 1
        stages = (deepcopy(state.schedule).stage(number, left) for left in (0, 1))
        return number == self.options.max_sweeps and next(stages) != next(stages)

    def watch(self, state: State) -> str | None:
        """A watcher of the loop. It sees the signals that `signals.deferred` notes."""
        wishes = np.array([signals.received(), time.monotonic() >= self._due], np.int8)
        signalled, due = self.group.max(wishes)
        if self.path is not None and len(state.history) < self.options.max_sweeps:
            self._before_other_ending = self._ending_differs(state)
            if due or self._before_other_ending:
                self._save(self.path, state)
        return "signal" if signalled else None

    def close(self, state: State, stop: str) -> None:
        """Save at the end of the loop."""
        if self.path is None:
            if stop == "signal":
                self.group.say("stopped by a signal; the model is the best so far")
            return
        sweeps = len(state.history)
        # Staying one sweep back lets a higher limit go on as an unbroken run would.
        stays_back = self._before_other_ending and sweeps >= self.options.max_sweeps
        if not stays_back and self._saved != (sweeps, stop == "converged"):
            self._save(self.path, state, stop == "converged")
