"""Which solves of a sampled sweep draw rows, and how many. Every process makes every call."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dtn.errors import InputError
from dtn.fitting import costs
from dtn.fitting.stage import Stage
from dtn.layouts import Source, SparseSource
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Masks
from dtn.networks.network import Network
from dtn.sampling.sketch import Sketch, sketch

if TYPE_CHECKING:
    from dtn.fitting.methods import Method

ENTRIES_PER_UNKNOWN = 8  # a core with no data mode draws single entries, and needs at least this many
VANISHED = 1e-30  # a design matrix's squared norm, over the ridge


def relative_cost(source: Source, network: Network, stage: Stage, touched: float) -> float:
    """A sampled sweep's cost over that of an exact one, if its fibers hold so many entries."""
    assert stage.samples is not None
    dense, size = not isinstance(source, SparseSource), np.dtype(stage.dtype).itemsize
    exact = costs.exact_sweep(network, source.sizes, source.entries_stored, dense, size)
    sampled = costs.sampled_sweep(network, stage.samples, touched, dense, size)
    if (processes := source.group.size) > 1:
        shared = source.rows_shared
        exact = exact / processes + costs.exact_exchanges(network, shared, size)
        sampled = sampled / processes
        sampled += costs.sampled_exchanges(network, stage.samples, min(shared, touched / processes), size)
    return sampled / max(exact, 1)


@dataclass(frozen=True)
class Sketcher:
    """A method's sampler on one tensor. Random streams follow from the seed and the sweep's number."""

    source: Source
    method: "Method"
    held: Masks  # columns that are not solved for, and so have no leverage
    seed: int

    def _count(self, design: Design, has_mode: bool, samples: int) -> int:
        """The rows to draw for one solve; 0 if it is exact."""
        if not design.modes:
            return 0
        if has_mode:
            return samples if self.method.samples_factors else 0
        count = max(samples, ENTRIES_PER_UNKNOWN * design.width)
        one_pass = self.source.entries_stored * min(design.model.network.ranks.values())
        pass_is_cheaper = self.source.readable and one_pass < 10 * count * design.width
        return 0 if pass_is_cheaper and self.method.samples_factors else count

    def draw(self, model: Factorization, core: int, stage: Stage, sweep: int) -> Sketch | None:
        """None if this core is to be solved for exactly."""
        if stage.samples is None or self.method.sampler is None:
            return None
        modes, design = model.network.modes(core), Design.of(model, core)
        ridge = stage.penalty.ridge
        if ridge and math.prod(part.gram_matrix.trace() for part in design.parts) <= VANISHED * ridge:
            raise InputError(f"the ridge {ridge:g} has shrunk the model to zero; lower it")
        if not (count := self._count(design, bool(modes), stage.samples)):
            return None
        if core in self.held:
            design = design.columns(np.flatnonzero(~self.held[core]))
        rng = np.random.default_rng([self.seed, sweep, core, model.group.process])
        return sketch(self.method.sampler, design, count, rng, (modes or [0])[0], stage.by_inclusion)
