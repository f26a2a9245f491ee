"""What the loop asks of an objective. Every process makes every call."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dtn.errors import InputError
from dtn.fitting.options import Options
from dtn.fitting.problems.base import Problem
from dtn.fitting.roles import Roles
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.stage import Penalty, Progress, Stage
from dtn.fitting.starts import sizing
from dtn.layouts import Source, SparseSource, Tensor, source_of
from dtn.layouts.source import Probe
from dtn.networks import scales
from dtn.networks.factorization import Factorization
from dtn.networks.families import Family
from dtn.networks.network import Network
from dtn.sampling.sketch import Sketch
from dtn.tensors.function import FunctionTensor

if TYPE_CHECKING:
    from dtn.fitting.parts import State


@dataclass(eq=False)
class Objective(ABC):
    """The class answers what is asked before the tensor is arranged; an instance serves one start."""

    source: Source
    options: Options
    family: Family
    roles: Roles
    seed: int

    # If it goes through the stored entries one by one: the option that asks for it, for messages.
    by_entry: ClassVar[str | None] = None
    is_nonnegative: ClassVar[bool] = False  # every core must be
    moves_rows: ClassVar[bool] = False  # whether it works with `Source.own_touched_rows`
    moves_all_cores: ClassVar[bool] = False  # a sweep is `move_all_cores`, and not a `problem` for each

    @classmethod
    def require_supported(cls, options: Options) -> None:
        method = options.parts
        if options.target is not None:
            raise InputError("a target is for loss='softmax'")
        if cls.by_entry and (options.samples or (method.sampler and not method.adaptive)):
            what = "samples" if method.adaptive else f"the method {options.method!r}"
            raise InputError(f"{cls.by_entry} needs exact sweeps, so it cannot be combined with {what}")

    @classmethod
    def entries(cls, x: Tensor) -> Any:
        """The entries that count, as a tensor."""
        if cls.by_entry and isinstance(x, FunctionTensor):
            raise InputError(f"{cls.by_entry} needs stored entries, not a FunctionTensor")
        return x

    @classmethod
    def source_of(cls, entries: Any, groups: list[list[int]], seed: int | None) -> Source:
        """The seed chooses any entries that are held out; without one, none are."""
        return source_of(entries, groups)

    @classmethod
    def takes_offsets(cls, source: Source, options: Options) -> bool:
        """Whether a fresh model gets an offset for each label, if its family has a place for them."""
        return False

    @classmethod
    def anchors(cls, options: Options, family: Family, shape: Sequence[int]) -> list[int]:
        """See `Roles.anchors`."""
        return []

    @cached_property
    def probe(self) -> Probe:
        if self.source.readable:  # a probe draws by squares, which must neither overflow nor vanish
            sizing.usable_norm(self.source.norm)
        return self.source.probe(self.seed)

    @cached_property
    def norm(self) -> float:
        """The tensor's norm; an estimate, if it cannot be read whole."""
        source = self.source
        if source.readable:
            return sizing.usable_norm(source.norm)
        squares, count = source.group.sum(
            np.array([self.probe.values @ self.probe.values, len(self.probe.values)])
        )
        return sizing.usable_norm(math.sqrt(squares / count * source.entries_stored) or 1.0)

    @property
    def default_start(self) -> str:
        method = self.options.parts
        # In sparse CP, `auto` takes its start from the data by an exact sweep, which favours no slice.
        opens_exactly = method.adaptive and isinstance(self.source, SparseSource) and self.family.kind == "cp"
        return "random" if opens_exactly else method.start or "data"

    def entry_size(self, network: Network) -> float:
        """The size of the free entries of a model with held columns that is as large as the tensor."""
        return math.sqrt(self.norm / math.prod(map(math.sqrt, self.source.sizes)) / network.width(0))

    def sized(self, start: Factorization) -> Factorization:
        """A fresh start, brought to the tensor's scale."""
        if self.roles.ones:
            return sizing.with_entry_size(start, self.entry_size(start.network), self.roles, mean=0.0)
        return sizing.with_norm(start, self.norm)

    @abstractmethod
    def schedule(self, network: Network) -> Schedule: ...

    def settled_schedule(self, penalty: Penalty) -> Schedule:
        """For solving under the penalty with which a fit ended, as `project` does."""
        return Schedule(given=penalty)

    def keeps_gauge(self, stage: Stage) -> bool:
        """Whether a change of basis on a bond leaves the problem as it is, so the family may make one."""
        return False

    def balance(self, model: Factorization, stage: Stage) -> None:
        """Under a ridge, ALS alone moves scale between the cores very slowly; this does it at once."""
        scales.balance(model, self.roles.free, self.roles.ones, 1.01 if stage.penalty.ridge else 100)

    @classmethod
    def finished(cls, model: Factorization, options: Options, roles: Roles) -> Factorization:
        """Of the models that this objective cannot tell apart, the one that users get."""
        return model

    def for_new_rows(self, model: Factorization) -> "Objective":
        """The objective under which `project` adds rows to this fitted model."""
        return self

    def problem(self, model: Factorization, core: int, stage: Stage, sketch: Sketch | None) -> Problem:
        """What one core is solved from. An objective has either this or `move_all_cores`."""
        raise NotImplementedError

    def move_all_cores(self, state: "State", stage: Stage) -> Progress:
        """A whole sweep, which also finds how good the model is."""
        raise NotImplementedError

    @abstractmethod
    def measure(self, model: Factorization, stage: Stage, last: Problem | None = None) -> Progress:
        """How good the model is, as far as the stage asks. `last` is the problem that was just solved."""
