"""The product sampler with Larsen and Kolda's hybrid rule: rows that are likely enough are not drawn."""

import math

import numpy as np

from dtn.arrays import Array
from dtn.networks.design import Design
from dtn.sampling import Draws
from dtn.sampling.leverage import product, root_leverages

MOST_PROPOSALS = 10  # for each sample, since rejection stalls as the sure rows' mass nears 1


def sure_rows(design: Design, threshold: float) -> tuple[Array, Array]:
    """Every row whose product probability is above the threshold, on every process."""
    group, laws = design.model.group, []
    for scores in (root_leverages(factor, group) for factor in design.factors):
        assert scores.positions is not None
        law = scores.values[:, 0] ** 2
        law, positions = (group.concatenate(each[law > threshold]) for each in (law, scores.positions))
        order = np.argsort(-law, kind="stable")
        laws.append((law[order], positions[order]))
    indices: Array = np.zeros((1, 0), np.int64)
    chances = np.ones(1)
    for mode, (law, positions) in enumerate(laws):
        # A prefix is extended only by indices with which the later modes' largest could still reach it.
        reach = chances * math.prod(later.max(initial=1e-300) for later, _ in laws[mode + 1 :])
        counts = np.searchsorted(-law, -0.999 * threshold / np.maximum(reach, 1e-300))
        prefixes = np.repeat(np.arange(len(counts)), counts)
        chosen = np.arange(len(prefixes)) - (np.cumsum(counts) - counts)[prefixes]
        indices = np.column_stack([indices[prefixes], positions[chosen]])
        chances = chances[prefixes] * law[chosen]
    return indices[chances > threshold], chances[chances > threshold]


def hybrid(design: Design, count: int, rng: np.random.Generator) -> Draws:
    """Rows above 1 / samples enter once, with weight 1; the other samples are drawn from the rest.

    The second result is not a law: it is scaled so that a row weighs 1 / (samples * it).
    """
    group = design.model.group
    samples = max(1, group.sum(count))
    sure, chances = sure_rows(design, 1 / samples)
    rest, wanted = max(1 - chances.sum(), 1e-15), len(group.share(samples - len(sure)))
    proposals = min((wanted + 4 * math.sqrt(wanted)) / rest, MOST_PROPOSALS * (count + 1))
    indices, probabilities, _ = product(design, int(proposals), rng)
    kept = np.flatnonzero(probabilities <= 1 / samples)[:wanted]
    mine, scale = sure[group.share(len(sure))], group.sum(len(kept)) / (samples * rest)
    return Draws(
        np.concatenate([mine, indices[kept]]),
        np.concatenate([np.full(len(mine), 1 / samples), scale * probabilities[kept]]),
    )
