"""A model as the tensor to fit. An exact sweep over it costs what its cores do, whatever its size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.layouts.shared_sample import SharedSample
from dtn.layouts.source import Probe, Source, cut_bonds
from dtn.networks.contraction import Operand, primed, product
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.inner import contract_within_memory, mode_product, modeless, one_mode_a_core
from dtn.networks.parts import values_in
from dtn.networks.rounding import OrthonormalTrain, accurate_norm
from dtn.networks.running import RunningContraction
from dtn.parallel import memory
from dtn.tensors.axes import Axis, HasAxes
from dtn.tensors.blocks import block_of
from dtn.tensors.dense import DenseTensor

PROBE_ENTRIES = 1 << 12


class ModelTensor(HasAxes):
    """The entries that a model stands for. Every process makes every call."""

    read_seconds = 0.0
    error_made: float | None = None  # by the last decomposition, which knows it to all digits

    def __init__(self, model: Factorization) -> None:
        self.model, self.axes, self.group = model, model.axes, model.group
        self.read_options = dict(model.run.get("read") or {}) if model.run else {}

    @classmethod
    def from_train(cls, train: OrthonormalTrain, axes: tuple[Axis, ...]) -> "ModelTensor":
        x = cls(train.as_model(axes))
        x.train = train
        return x

    @property
    def nnz(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def train(self) -> OrthonormalTrain:
        return OrthonormalTrain.of(self.model)

    def norm(self) -> float:
        return self.train.norm() if "train" in vars(self) else accurate_norm(self.model)

    def restored(self) -> DenseTensor:
        """Every entry, of which each process computes one block."""
        with self.group.agreed():
            memory.require(self.group, 24 * self.nnz // self.group.size, "every entry of this model")
        box = block_of(self.shape, self.group)
        return DenseTensor.from_block(
            values_in(self.model, box), [s.start for s in box], self.axes, self.group
        )


class ModelSource(Source):
    """No two modes may be merged."""

    readable = True

    def __init__(self, x: ModelTensor) -> None:
        self.x, self.group, self.sizes = x, x.group, list(x.shape)
        self.groups = [[mode] for mode in range(len(x.shape))]
        self.entries_stored = x.model.network.unknowns(x.shape)
        self._running: RunningContraction | None = None

    @cached_property
    def given(self) -> Factorization:
        """The model, with its rows where a fit has them."""
        model = one_mode_a_core(FAMILIES[self.x.model.kind].working_form(self.x.model))
        return replace(model, cores=[core.moved(self.group, None) for core in model.cores])

    @cached_property
    def positions(self) -> list[Array]:  # type: ignore[override]
        cores = [self.given.cores[self.given.network.core_of(mode)] for mode in range(len(self.sizes))]
        return [np.asarray(core.positions) for core in cores]

    @cached_property
    def norm(self) -> float:
        return self.x.norm()

    def decomposed(self, kind: str, error: float) -> list[Core]:
        """A train or a Tucker model within a relative error."""
        cores, self.x.error_made = self.x.train.decomposed(kind, None, error)
        return cores

    def _link(self, model: Factorization, mode: int) -> list[Operand]:
        core = model.cores[model.network.core_of(mode)]
        return core.derived(("times", self.given, mode), lambda: mode_product(model, self.given, mode))

    def _links(self, model: Factorization, own: list[int]) -> list[Operand]:
        """Both networks, joined along every mode but `own`."""
        networks, modes = (model.network, self.given.network), range(len(self.sizes))
        if not all(n.is_long_row and all(n.modes(k) == [k] for k in range(len(n.terms))) for n in networks):
            return [operand for mode in modes if mode not in own for operand in self._link(model, mode)]
        if self._running is None:
            self._running = RunningContraction(
                [networks[0].bonds(k) + primed(networks[1].bonds(k)) for k in modes]
            )
        return self._running.outside(model.cores, range(own[0], own[0] + 1), lambda k: self._link(model, k))

    def project(self, model: Factorization, core: int, without: Sequence[int] = ()) -> Array:
        given, own, removed = self.given, model.network.modes(core), (core, *without)
        operands = self._links(model, own) + modeless(model, removed)
        operands += [(values, primed(bonds)) for values, bonds in modeless(given)]
        bonds = cut_bonds(model.network, removed)
        if not own:
            return padded_copy(contract_within_memory(model, operands, bonds).reshape(1, -1))
        number, letter = given.network.core_of(own[0]), model.network.output[own[0]]
        operands.append((given.cores[number].values, letter + primed(given.network.bonds(number))))
        with self.group.agreed():
            rows = contract_within_memory(model, operands, letter + bonds)
        return padded_copy(rows.reshape(len(rows), math.prod(rows.shape[1:])))

    def project_fibers(self, mode: int, sample: SharedSample) -> tuple[Array, Array]:
        number = self.given.network.core_of(mode)
        mine = sample.indices[sample.holders == self.group.process]
        total = self.group.sum(product(Design.of(self.given, number).rows(mine).T, sample.mine))
        return self.positions[mode], padded_copy(product(self.given.cores[number].matrix, total))

    def entries(self, indices: Array) -> Array:
        return self.group.concatenate(self.given.predict(indices[self.group.share(len(indices))]))

    def probe(self, seed: int) -> Probe:
        indices = np.random.default_rng(seed).integers(self.sizes, size=(PROBE_ENTRIES, len(self.sizes)))
        mine = indices[self.group.share(PROBE_ENTRIES)]
        return Probe(mine, self.given.predict(mine))
