"""Functions on grids, which take (count, order) positions. Most are standard tests of surrogates."""

import numpy as np


def grid(positions, low, high):
    return np.asarray(low) + (np.asarray(high) - np.asarray(low)) * positions / 15


def hilbert(positions):
    return 1 / (1 + positions.sum(axis=1))


def piston(positions):
    low, high = [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]
    mass, area, volume, spring, pressure, ambient, filling = grid(positions, low, high).T
    force = pressure * area + 19.62 * mass - spring * volume / area
    work = pressure * volume / filling * ambient
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * work / swept**2))


def ackley(positions):
    x = grid(positions, -32.768, 32.768)
    funnel = 20 * np.exp(-0.2 * np.sqrt((x * x).mean(axis=1)))
    return 20 + np.e - funnel - np.exp(np.cos(2 * np.pi * x).mean(axis=1))


def rosenbrock(positions):
    x = grid(positions, -2.048, 2.048)
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(axis=1)


def oscillatory(positions):
    return np.cos(1 + grid(positions, 0, 1) @ np.linspace(0.5, 2.5, positions.shape[1]))


def borehole(positions):
    low = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855]
    high = [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]
    well, reach, upper, top, lower, bottom, length, conductivity = grid(positions, low, high).T
    spread = np.log(reach / well)
    resistance = 1 + 2 * length * upper / (spread * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (top - bottom) / (spread * resistance)


def circuit(positions):
    low, high = [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
    first, second, feedback, collector, emitter, gain = grid(positions, low, high).T
    base, load = 12 * second / (first + second), gain * (emitter + 9)
    return ((base + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector) / (load + feedback)


def distance(positions):
    return np.sqrt(1 + ((positions / 63) ** 2).sum(axis=1))


def quantized(bits):
    """A function of one variable on 2^order points, whose binary digits are the modes."""
    x = bits @ 0.5 ** np.arange(1, bits.shape[1] + 1)
    return np.exp(-x) * np.sin(40 * x) + 1 / (1 + 25 * (x - 0.3) ** 2)


FUNCTIONS = {  # the function, its shape, and the rank for fits at a given rank
    "hilbert": (hilbert, [100] * 6, 6),
    "piston": (piston, [16] * 7, 6),
    "ackley": (ackley, [16] * 10, 6),
    "rosenbrock": (rosenbrock, [16] * 20, 3),
    "oscillatory": (oscillatory, [16] * 20, 2),
    "borehole": (borehole, [16] * 8, 4),
    "circuit": (circuit, [16] * 6, 4),
    "distance": (distance, [64] * 12, 4),
}


def frozen_noise(positions):
    """Unit variance, and the same whenever an entry is asked for again."""
    mixed = np.zeros(len(positions), np.uint64)
    for column in positions.T.astype(np.uint64):
        mixed = (mixed + column + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(11)) / 2.0**53 - 0.5) * 12**0.5
