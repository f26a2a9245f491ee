"""Saving a run's state, and resuming from it. docs/checkpoints.md gives the rules and the layout."""

import json
import logging
import time
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from dtn.arrays import padded_copy
from dtn.errors import InputError
from dtn.fitting.identity import difference, identity
from dtn.fitting.loop import State
from dtn.fitting.meter import Meter
from dtn.fitting.schedule import Schedule
from dtn.fitting.settings import Settings
from dtn.layouts import Tensor
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import signals
from dtn.storage.atomic import check_output
from dtn.storage.factorizations import read_factorization, write_factorization
from dtn.storage.hdf5 import expect, reading, writing
from dtn.storage.leftovers import remove_leftovers
from dtn.storage.records import plain

VERSION = 1  # of the state, within the container's own version
LEAST_INTERVAL = 10.0  # seconds between two saves
TIME_SHARE = 0.02  # the most of a run's time that goes to saving
EARLY_STOPS = ("signal", "time_limit", "callback")


def _as_held(stored: Factorization, blank: Factorization) -> Factorization:
    """A model from a file, with its rows where the loop has them."""

    def held(core: Core) -> Core:
        core = core.moved(blank.group, None)
        if core.positions is None:
            return Core(np.array(core.values))
        return Core.from_padded(padded_copy(core.matrix), core.values.shape[1:], np.array(core.positions))

    return replace(blank, cores=list(map(held, stored.cores)))


class Keeper:
    """Stops a run on a signal, and keeps its checkpoint if it has one. Every process makes every call.

    A fit of several loops gives each its `part`, and so its own file.
    """

    settled: str | None = None  # "converged", if the restored run has no sweep left to make

    def __init__(self, x: Tensor, settings: Settings, meter: Meter, part: str = "") -> None:
        self.group, self.settings, self.meter = x.group, settings, meter
        self.path: Path | None = None
        self._due, self._saved_sweeps, self._sealed = 0.0, -1, False
        if settings.checkpoint is None:
            return
        self.path = Path(f"{settings.checkpoint}.{part.replace(' ', '-')}" if part else settings.checkpoint)
        check_output(self.path, (), self.group)
        with meter.phase("checkpoint"):
            self._identity = identity(x, settings)
            self._record = self._checked_record(self.path)
        remove_leftovers(self.path, self.group)

    def _checked_record(self, path: Path) -> Record | None:
        record = None
        with self.group.agreed():
            if self.group.process == 0 and path.exists() and path.stat().st_size:
                with reading(path, "checkpoint") as root:
                    record = root.record(object_hook=Record)
                    if record.version != VERSION:
                        self._refuse("another version of dtn wrote it")
                    if reason := difference(record.identity, self._identity):
                        self._refuse(reason)
        return self.group.broadcast(record)

    def _refuse(self, reason: str) -> None:
        raise InputError(
            f"the checkpoint {self.path} is of another fit: {reason}. Remove it, or choose another name"
        )

    def restored(self, blank: Factorization, schedule: Schedule) -> State | None:
        """The state to resume from, if there is one."""
        if self.path is None or (record := self._record) is None:
            return None
        group, schedule = self.group, deepcopy(schedule)
        with group.agreed(), reading(self.path, "checkpoint", verify=group.process == 0) as root:
            expect(root.record()["history"] == record.history, "another run is writing it")
            stored = {
                name: read_factorization(root.child(name), group, blank.axes)
                for name in ("model", "best")
                if name in root
            }
            ranks = stored["model"].network.ranks
        if ranks != blank.network.ranks or record.schedule.keys() != asdict(schedule).keys():
            self._refuse("its ranks or its method's stages differ")
        vars(schedule).update(record.schedule)
        models = {name: _as_held(model, blank) for name, model in stored.items()}
        state = State(models["model"], schedule, record.history, models.get("best"), record.best_fit)
        for name, seconds in record.seconds.items():  # they include those of the earlier starts
            self.meter.seconds[name] = max(self.meter.seconds[name], seconds)
        self._saved_sweeps, self._sealed = len(state.history), self._before_other_ending(state)
        if record.converged_at is not None and self.settings.tol >= record.converged_at:
            self.settled = "converged"
        if group.process == 0:
            logging.getLogger("dtn").info(f"resuming from {self.path}, after sweep {len(state.history)}")
        return state

    def _save(self, path: Path, state: State, converged: bool = False) -> None:
        began, seconds = time.monotonic(), self.meter.slowest()
        record = {
            "version": VERSION,
            "identity": self._identity,
            "schedule": asdict(state.schedule),
            "history": state.history,
            "best_fit": state.best_fit,
            "converged_at": self.settings.tol if converged else None,
            "seconds": {name: seconds[name] for name in ("sweeps", "sample", "solve") if name in seconds},
        }
        with self.meter.phase("checkpoint"), writing(path, self.group, "checkpoint") as root:
            # Not `root.record`, which would drop a schedule's infinities.
            root.array("record", np.array([json.dumps(record, default=plain).encode()]))
            for name, model in (("model", state.model), ("best", state.best)):
                if model is not None:
                    write_factorization(root.child(name), model, with_axes=False)
        now, self._saved_sweeps = time.monotonic(), len(state.history)
        self._due = now + max(LEAST_INTERVAL, (now - began) / TIME_SHARE)

    def _before_other_ending(self, state: State) -> bool:
        """Whether the next sweep is the last, and differs from the one that a longer run would make."""
        number = len(state.history) + 1
        stages = (deepcopy(state.schedule).stage(number, left) for left in (0, 1))
        return number == self.settings.max_sweeps and next(stages) != next(stages)

    def watch(self, state: State) -> str | None:
        """A watcher of the loop. It sees the signals that `signals.deferred` notes."""
        wishes = np.array([signals.received(), time.monotonic() >= self._due], np.int8)
        signalled, due = self.group.max(wishes)
        if self.path is not None and len(state.history) < self.settings.max_sweeps:
            self._sealed = self._before_other_ending(state)
            if due or self._sealed:
                self._save(self.path, state)
        return "signal" if signalled else None

    def paused(self, state: State, stop: str) -> bool:
        """Save at the end of the loop. Returns whether it stopped early, with a checkpoint to resume from."""
        if self.path is None:
            if stop == "signal" and self.group.process == 0:
                logging.getLogger("dtn").warning("stopped by a signal; the model is the best so far")
            return False
        sweeps = len(state.history)
        # A sealed checkpoint stays one sweep back, so that a higher limit goes on as an unbroken run would.
        sealed, converged = self._sealed and sweeps >= self.settings.max_sweeps, stop == "converged"
        if not sealed and not self.settled and (converged or sweeps != self._saved_sweeps):
            self._save(self.path, state, converged)
        return stop in EARLY_STOPS
