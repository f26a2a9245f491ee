"""Least squares over random entries of a function, which averages noise where a cross would amplify it.

Every process makes every call.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dtn.fitting.fit import fitted
from dtn.fitting.loop import EARLY_STOPS
from dtn.fitting.options import Options
from dtn.fitting.problems.draws import gram_side
from dtn.fitting.stand_ins.models import fit_model, rounded_start
from dtn.layouts.drawn import DrawnTensor, Draws
from dtn.layouts.model import ModelTensor
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.network import Network, cuts, named_network
from dtn.parallel import memory, threads
from dtn.tensors.entries import position_type
from dtn.tensors.values import CachedFunction

# Entries for each unknown. The model's error is about the noise over the square root of this.
FEWEST, USUAL, MOST = 6, 64, 1024
BLOCK = 64  # entries from one random stream, so that a larger sample holds the smaller
TRIMMED = 0.15  # of the held-out error may go to lowering the ranks, which adds at most 1.2% to it
GAIN = 0.998  # higher ranks must bring the held-out error below this share


class RandomEntries:
    def __init__(self, x: CachedFunction, seed: int) -> None:
        self.x, self.seed = x, seed
        self.held_count = int(min(4096, x.cache.left / 20))
        self.allowed = x.cache.left - self.held_count

    def count_for(self, network: Network) -> int:
        """How many entries to fit a network to; 0 if too few can be had. A budget is used up."""
        x, unknowns = self.x, network.unknowns(self.x.shape)
        room = x.group.min(memory.allowance(x.group)) / 4
        kept = 2 * sum(math.prod(network.bond_shape(cut)) for cut in cuts(network.terms)) * network.is_row
        wanted = max(4096, (USUAL if x.cache.budget is None else MOST) * unknowns)
        count = int(min(wanted, self.allowed, room * x.group.size / (8 * (kept + len(x.shape) + 8))))
        sides = [gram_side(network.width(network.core_of(mode))) for mode in range(len(x.shape))]
        grams = max(
            8 * (threads.count() + 2) * size * side**2 for size, side in zip(x.shape, sides, strict=True)
        )
        return count if count >= FEWEST * unknowns and grams <= room and self.held_count else 0

    def _draws(self, count: int, stream: int) -> Draws:
        shape, blocks = self.x.shape, [np.zeros((0, len(self.x.shape)), np.int64)]
        for block in self.x.group.share(-(-count // BLOCK)):
            rng = np.random.default_rng([self.seed, stream, block])
            blocks.append(rng.integers(shape, size=(BLOCK, len(shape)))[: count - block * BLOCK])
        coords = np.concatenate(blocks)
        return Draws(coords.astype(position_type(max(shape)), order="F"), self.x.cache.at(coords))

    def drawn(self, network: Network) -> DrawnTensor:
        fitted_draws, held_out = self._draws(self.count_for(network), 1), self._draws(self.held_count, 2)
        return DrawnTensor(self.x.axes, self.x.group, [fitted_draws], held_out)

    def first_network(self, train: ModelTensor, error: float, options: Options) -> Network:
        """The ranks that a train shows above its own error."""
        cores, _ = train.train.decomposed(options.kind, None, min(error, 0.3))
        return named_network(options.kind, [core.values.shape for core in cores])

    def with_ranks_chosen(
        self, train: ModelTensor, network: Network, current: Callable[[], Options]
    ) -> Factorization:
        """Raise the ranks, fit and trim, until the held-out error is met or stops falling."""
        asked, best, best_error = current(), train, math.inf
        assert asked.error is not None
        family, stop = FAMILIES[asked.kind], None
        while stop is None:
            options = replace(current(), error=None, rank=family.listed_ranks(network), dtype=None)
            model = fitted(self.drawn(network), options, rounded_start(best, options)[0])
            assert model.run is not None
            error, improved = 1 - model.run.fit, 1 - model.run.fit < GAIN * best_error
            if improved:
                best, best_error, held_out = ModelTensor(model), error, self._draws(self.held_count, 2)
            ranks = self.first_network(best, TRIMMED * best_error, asked).ranks
            raised = {bond: rank + 1 + rank // 4 for bond, rank in ranks.items()}
            closing = {list(raised)[-1]: 1} if asked.kind == "tt" else {}
            network = family.feasible(replace(network, ranks=raised | closing), self.x.shape)
            if math.hypot(1, TRIMMED) * best_error <= asked.error:
                stop = "converged"
            elif model.run.stop in EARLY_STOPS:
                stop = model.run.stop
            elif not improved:
                stop = "noise"
            elif not self.count_for(network):
                stop = "noise" if self.x.cache.budget is None else "max_evaluations"
        model = fit_model(
            best, replace(asked, error=min(max(TRIMMED * best_error, 2e-6 * bool(asked.dtype)), 0.1))
        )
        assert model.run is not None
        misses = model.predict(held_out.coords) - held_out.values
        missed, total = self.x.group.sum(np.array([misses @ misses, held_out.values @ held_out.values]))
        model.run.update(fit=1 - math.sqrt(missed / (total or 1)), fit_is_exact=False, stop=stop)
        return model
