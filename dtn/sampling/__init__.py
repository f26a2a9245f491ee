"""Samplers of the rows of a design matrix.

A sampler is a function `(design, count, rng)` that gives `(indices, probabilities)` for `count` draws
with replacement. Every process makes the call, with its own count and its own random stream.
"""

from collections.abc import Callable

import numpy as np

from dtn.arrays import Array
from dtn.networks.design import Design

Draws = tuple[Array, Array]
Sampler = Callable[[Design, int, np.random.Generator], Draws]
