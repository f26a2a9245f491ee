"""Saving a run's state, and resuming from it."""

from collections.abc import Iterator
from contextlib import contextmanager

from dtn.errors import InputError
from dtn.fitting.loop import State, Watcher
from dtn.fitting.meter import Meter
from dtn.fitting.schedule import Schedule
from dtn.fitting.settings import Settings
from dtn.layouts import Tensor
from dtn.networks.factorization import Factorization


class Keeper:
    """Every process makes every call."""

    def __init__(self, x: Tensor, settings: Settings, meter: Meter) -> None:
        if settings.checkpoint is not None:
            raise InputError("checkpoints are not supported")

    def restored(self, blank: Factorization, schedule: Schedule) -> State | None:
        """The state to resume from, if there is one."""
        return None

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        yield lambda state: None

    def paused(self, state: State, stop: str) -> bool:
        """Whether the run stopped early, and left a checkpoint to resume from."""
        return False
