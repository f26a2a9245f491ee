"""The likelihood of each nonempty fiber along a target mode, whose logits are the model's values.

The sum over a fiber's labels costs as much for one core's slopes as for all. So a sweep moves every core at
once: it takes a step of Adam for each of a few shares of the fibers. Every process makes every call.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.errors import InputError
from dtn.fitting.objectives.base import Objective
from dtn.fitting.options import Options
from dtn.fitting.roles import Roles
from dtn.fitting.schedules.annealing import Annealing, Descended, Descent
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.softmax import penalties
from dtn.fitting.softmax.observations import Counts, NewObservations, Observations
from dtn.fitting.softmax.passes import Pass
from dtn.fitting.stage import Penalty, Progress, Stage
from dtn.kernels.adam import step_rows
from dtn.layouts import Source, Tensor
from dtn.layouts.fibers import Fibers, FiberSource
from dtn.layouts.known import subset
from dtn.networks import scales
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Masks
from dtn.networks.network import Network
from dtn.networks.objective import FittedObjective
from dtn.parallel import threads
from dtn.tensors.dense import DenseTensor

if TYPE_CHECKING:
    from dtn.fitting.parts import State

RATE = 0.45  # the longest step, over a fitted entry's usual size
NOISE = 0.4  # the start's largest noise, over the same
LEVEL = 0.7  # the start's mean entry in the other modes, so that each is learnt alone before their products
TRIAL_SWEEPS = 10  # in a cycle, if each takes one step
NEW_ROW_SWEEPS = 60
MOST_RIDGE = 100

# A core's rows' weights, and its columns' pulls, centres and longest steps, as `step_rows` takes them.
Terms = tuple[Array, Array]


class Softmax(Objective):
    source: FiberSource
    by_entry = "loss='softmax'"
    default_start = "centred"
    moves_all_cores = True

    @classmethod
    def require_supported(cls, options: Options) -> None:
        if options.target is None:
            raise InputError("loss='softmax' needs a target: the mode whose labels are to be ranked")
        if options.method not in ("auto", "als") or options.error is not None:
            what = "an error bound" if options.error is not None else f"the method {options.method!r}"
            raise InputError(f"loss='softmax' cannot be combined with {what}")
        if options.ridge is not None and options.ridge > MOST_RIDGE:
            raise InputError(
                f"the ridge {options.ridge:g} would shrink a softmax to zero; 0.001 to 1 is usual"
            )
        if options.is_fresh and options.init not in (None, cls.default_start):
            raise InputError(
                f"loss='softmax' starts from popularity or from a model, not from {options.init!r}"
            )

    @classmethod
    def entries(cls, x: Tensor) -> Any:
        stored = super().entries(x)
        stored = stored.entries_where(lambda slab: slab != 0) if isinstance(x, DenseTensor) else stored
        stored.require_finite()
        if (least := x.group.min(float(stored.values.min(initial=math.inf)))) < 0:
            raise InputError(f"loss='softmax' needs counts or weights, but the tensor holds {least:g}")
        return stored if least else subset(stored, stored.values != 0)

    @classmethod
    def source_of(cls, entries: Any, groups: list[list[int]], seed: int | None) -> Source:
        return FiberSource(entries, groups)

    @property
    def dtype(self) -> str:
        return self.options.dtype or "float32"

    @cached_property
    def target(self) -> int:
        """Among the source's modes."""
        assert self.options.target is not None
        mode, groups = self.source.x.mode_number(self.options.target), self.source.groups
        if [mode] not in groups:
            raise InputError(f"the target {self.source.x.modes[mode]!r} needs a core of its own")
        return groups.index([mode])

    def _fibers(self) -> Fibers:
        return Fibers.of(self.source, self.target, self.options.seed, self.dtype)

    @cached_property
    def data(self) -> Observations:
        draws = math.inf if self.options.method == "als" else self.options.samples
        return Observations(self.source, self._fibers(), draws)

    def _frozen(self, network: Network) -> Masks:
        """Besides PITF's constant columns, the pairs without the target, which the loss cannot see."""
        unseen = self.roles.ones.get(network.core_of(self.target), False)
        return {core: ones | unseen for core, ones in self.roles.ones.items()}

    def _minor_cores(self, network: Network) -> list[int]:
        """Those of every mode but the target and the longest other one."""
        sizes = self.source.sizes
        others = sorted((mode for mode in range(len(sizes)) if mode != self.target), key=lambda n: -sizes[n])
        return [network.core_of(mode) for mode in others[1:]]

    def flatten_minor_modes(self, start: Factorization) -> None:
        """Give all the labels of each minor mode one slice, so that the mode makes no difference yet."""
        for core in self._minor_cores(start.network):
            means = scales.column_means(start, core)
            row = np.sign(means) * np.maximum(abs(means), self.entry_size(start.network))
            rows = np.tile(row, (len(start.cores[core].values), 1))
            start.cores[core] = scales.with_matrix(start.cores[core], rows)

    def _shrinkage(self, network: Network, stiffness: float) -> penalties.Shrinkage:
        """The stiffness is that of the minor modes."""
        weights = {}
        for core in self.roles.free:
            modes = network.modes(core)
            roots = np.sqrt(self.data.totals[modes[0]].values[:, 0]) if modes else np.ones(1)
            weights[core] = (roots / (self.source.group.sum(roots.sum()) if modes else 1)).astype(self.dtype)
        stiff = dict.fromkeys(self._minor_cores(network), stiffness)
        return penalties.Shrinkage(
            self.family.factors_in_term(network), weights, self._frozen(network), stiff
        )

    def entry_size(self, network: Network) -> float:
        """The size of random entries with which the logits would vary by about one."""
        log_terms = sum(map(math.log, network.ranks.values()))
        return math.exp(-log_terms / (2 * self.family.factors_in_term(network)))

    def sized(self, start: Factorization) -> Factorization:
        """Small noise, but one term of the model gives each label the log of its count."""
        network, frozen = start.network, self._frozen(start.network)
        home = network.core_of(self.target)
        column = int(np.argmin(frozen.get(home, 0)))
        logs = np.log(self.data.totals[self.target].values[:, 0] + 0.5)
        logs -= start.group.sum(logs.sum()) / self.data.label_count
        size, has_levels = self.entry_size(network), self.family.factors_in_term(network) > 2
        for number, core in enumerate(start.cores):
            narrow = _like(core, padded_copy(core.matrix, self.dtype))
            rows = narrow.matrix
            rows *= NOISE * size
            if has_levels and number != home and core.positions is not None:
                rows += LEVEL * size * np.where(scales.column_sums(start, number) < 0, -1, 1)
            if number in frozen:
                rows[:, frozen[number]] = self.roles.ones[number][frozen[number]]
            rows[:, column] = logs if number == home else 1
            start.cores[number] = narrow
        return start

    def schedule(self, network: Network) -> Schedule:
        options, stiffness = self.options, 1.0
        ridge, searches = self.data.likely_ridge, self.data.can_hold_out
        earlier = FittedObjective() if options.is_fresh else options.init.objective
        if options.ridge is not None:
            ridge, searches = float(options.ridge), False
        elif earlier.target:
            ridge, stiffness = earlier.ridge, earlier.stiffness
            searches = False  # the model has already seen whatever would be held out
        trial = math.ceil(TRIAL_SWEEPS / math.sqrt(self.data.steps))
        return Annealing(
            dtype=self.dtype,
            ridge=ridge,
            stiffness=stiffness,
            samples=self.data.draws,
            trial_sweeps=trial,
            last_sweeps=2 * trial,
            fills_room=not options.tol,
            may_stiffen=len(self.source.sizes) > 2 and options.is_fresh,
            phase="ladder" if searches else "last",
            row_penalties=dict(earlier.row_penalties or {}),  # those of fixed modes stay
        )

    def balance(self, model: Factorization, stage: Stage) -> None:
        assert isinstance(stage, Descent)
        if stage.age == 0:
            for core in self.roles.free:
                model.cores[core] = self.source.conformed(model, core)
            self._shrinkage(model.network, stage.stiffness).balance(model)

    def _terms(self, model: Factorization, stage: Descent) -> dict[int, Terms]:
        network, terms = model.network, {}
        shrinkage, rate = self._shrinkage(network, stage.stiffness), RATE * self.entry_size(network)
        for core, weights in shrinkage.weights.items():
            centres, sizes, _ = shrinkage.columns(model, core)
            pulls = stage.penalty.ridge * self.data.all.events * shrinkage.pulls(core, sizes)
            rates = np.where(shrinkage.held.get(core, np.zeros(len(sizes), bool)), 0, rate)
            terms[core] = weights, np.array([pulls, centres, rates])
        return terms

    def _step(self, state: "State", stage: Descent, counts: Counts, share: int) -> float:
        """One step for one share of the fibers. Returns this process's part of their loss before it."""
        model, steps = state.model, self.data.steps
        number = len(state.history) * steps + share + 1
        work = Pass(model, *counts.shares[share], [self.seed, number])
        loss, slopes = work.slopes(self.roles.free)
        # With more steps, each has less of the penalty, and is shorter since its slopes are noisier.
        factors = np.array([[1 / steps], [1], [stage.rate(share / steps) / steps**0.35]])
        for core, (weights, columns) in self._terms(model, stage).items():
            moments = [moment.cores[core] for moment in state.moments]
            floor = 0.0 if core in self.roles.nonnegative else -math.inf
            terms = weights, (columns * factors).astype(self.dtype)
            model.cores[core] = _stepped(model.cores[core], slopes[core], moments, terms, number, floor)
        return loss

    def move_all_cores(self, state: "State", stage: Stage) -> Progress:
        assert isinstance(stage, Descent)
        model, data = state.model, self.data
        if not state.moments:
            state.moments = [replace(model, cores=list(map(_zeros_like, model.cores))) for _ in range(2)]
        counts = data.kept if stage.holds_out else data.all
        loss = sum(self._step(state, stage, counts, share) for share in range(data.steps))
        self.source.work += len(data.fibers.values)
        progress = Descended(data.fit(model.group.sum(loss), counts))
        if stage.holds_out and stage.age + 1 == stage.length:
            log_ranks = Pass(model, *data.held_out.shares[0], [self.seed]).log_ranks()
            progress = replace(progress, held_out_error=math.exp(log_ranks / (data.held_out.events or 1)))
        if stage.age in (0, stage.length - 1):
            progress = replace(progress, row_penalties=self._row_penalties(model, stage))
        return progress

    def _row_penalties(self, model: Factorization, stage: Descent) -> dict[str, float]:
        """For each mode, the factor that makes `plain_pulls` as strong as this fit's penalty."""
        group, factors, total = model.group, {}, self.source.x.sum()
        shrinkage = self._shrinkage(model.network, stage.stiffness)
        finished = _centred(model, model.network.core_of(self.target), self.roles)
        unit = total / self.data.all.events
        for core in self.roles.free:
            if modes := model.network.modes(core):
                _, sizes, spreads = shrinkage.columns(model, core)
                plain = penalties.plain_pulls(finished, core, self.family.has_components)
                ratio = shrinkage.pulls(core, sizes) @ spreads / (plain @ spreads or math.inf)
                roots = group.sum(np.sqrt(unit * self.data.totals[modes[0]].values).sum())
                factors[model.modes[modes[0]]] = float(stage.penalty.ridge * total / roots * ratio)
        return factors

    def measure(self, model: Factorization, stage: Stage, last: Any = None) -> Progress:
        data, cores = self.data, [core.astype(self.dtype) for core in model.cores]
        loss = 0.0
        for number, share in enumerate(data.all.shares):
            # A core keeps the rows that were fetched for it, so each share gets cores of its own.
            fresh = replace(model, cores=[_like(core, core.padded) for core in cores])
            loss += Pass(fresh, *share, [self.seed, number]).loss()
        return Progress(data.fit(loss, data.all), fit_is_exact=data.draws is None)

    @classmethod
    def finished(cls, model: Factorization, options: Options, roles: Roles) -> Factorization:
        """The loss cannot see a shift of all of a fiber's logits. Without one, each fiber's mean is zero."""
        assert options.target is not None
        home = model.network.core_of(model.mode_number(options.target))
        return _centred(model, home, roles)

    def for_new_rows(self, model: Factorization) -> Objective:
        return SoftmaxOfNewRows(self.source, self.options, self.family, self.roles, self.seed, model)


@dataclass(eq=False)
class SoftmaxOfNewRows(Softmax):
    """The one free core has only new rows. Their penalty comes from the `fitted` model and its rows."""

    fitted: Factorization

    def __post_init__(self) -> None:
        if self.fitted.network.core_of(self.target) in self.roles.free:
            raise InputError(
                f"new labels of the target {self.options.target!r} compete with the old ones, so they cannot "
                "be projected; fit all the data again, with this model as init"
            )

    @cached_property
    def data(self) -> Observations:
        home = self.fitted.network.core_of(self.target)
        return NewObservations(self.source, self._fibers(), self.fitted.cores[home])

    def settled_schedule(self, penalty: Penalty) -> Schedule:
        return Annealing(dtype=self.dtype, samples=self.data.draws, last_sweeps=NEW_ROW_SWEEPS)

    def balance(self, model: Factorization, stage: Stage) -> None:
        pass

    @cached_property
    def _fixed_terms(self) -> dict[int, Terms]:
        (core,), fitted, network = self.roles.free, self.fitted, self.fitted.network
        (mode,), unit = network.modes(core), self.source.x.sum() / self.data.all.events
        factor = (self.options.init.objective.row_penalties or {}).get(fitted.modes[mode])
        if factor is None:  # no softmax has fitted this mode, so only the old rows' spread can guide
            pulls = penalties.plain_pulls(fitted, core, has_components=False)
        else:
            pulls = factor / math.sqrt(unit) * penalties.plain_pulls(fitted, core, self.family.has_components)
        centres, sizes, _ = penalties.plain_columns(fitted, core)
        rates = np.where(self._frozen(network).get(core, False), 0, RATE * sizes)
        weights = np.sqrt(self.data.totals[mode].values[:, 0]).astype(self.dtype)
        return {core: (weights, np.array([pulls, centres, rates]))}

    def _terms(self, model: Factorization, stage: Descent) -> dict[int, Terms]:
        return self._fixed_terms

    def _row_penalties(self, model: Factorization, stage: Descent) -> dict[str, float]:
        return {}


def _centred(model: Factorization, home: int, roles: Roles) -> Factorization:
    if home not in roles.free or home in roles.nonnegative:
        return model
    cores = list(model.cores)
    cores[home] = scales.with_matrix(cores[home], cores[home].matrix)
    cores[home].matrix[...] -= np.where(roles.ones.get(home, False), 0, scales.column_means(model, home))
    return replace(model, cores=cores)


def _like(core: Core, padded: Array) -> Core:
    return Core.from_padded(padded, core.values.shape[core.positions is not None :], core.positions)


def _zeros_like(core: Core) -> Core:
    return _like(core, padded_zeros(len(core.matrix), core.matrix.shape[1], core.values.dtype))


def _stepped(core: Core, slopes: Array, moments: list[Core], terms: Terms, number: int, floor: float) -> Core:
    """The core after a step. It takes over the memory of `slopes`, and the moments change in place."""
    weights, columns = terms
    arrays = core.padded, slopes, *(moment.padded for moment in moments), weights

    def step(span: slice) -> None:
        step_rows(*(array[span] for array in arrays), columns, number, floor)

    threads.each(step, threads.shares(len(weights), 1024))
    return _like(core, slopes)
