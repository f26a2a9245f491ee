"""What the files in data/format-1 were made from, and the questions that are put to them.

data/format-1/make.py runs this under dtn 0.1.0, and the tests under today's code. Changing what it
computes would part the files from their recorded answers.
"""

import json
from pathlib import Path

import numpy as np

import dtn

FOLDER = Path(__file__).with_name("data") / "format-1"
TRIPS = {"modes": ["city", "line", "time:1d"], "value": "fare"}


def noise(*indices):
    """Numbers in [0, 1) from integers, by arithmetic that no version of NumPy can change."""
    mixed = sum(index * prime for index, prime in zip(indices, (7919, 104729, 1299709), strict=False))
    return (mixed % 65521) ** 2 % 1009 / 1009


def smooth(shape):
    i, j, k = np.indices(shape)
    waves = sum((1 + np.sin(r * i + r)) * (1 + np.cos(r * j)) * (1 + np.sin(r * k - r)) / r for r in (1, 2))
    return waves + 0.5 * noise(i, j, k)


def tensor(name):
    """Sampled sweeps pay only on tensors that are too large to keep, so those are computed."""
    if name == "function":
        return dtn.FunctionTensor(lambda at: 1 / (1 + at @ [1.0, 0.5, 2.0]), (9, 8, 7))
    if name == "large-dense":
        return dtn.DenseTensor(smooth((80, 75, 70)))
    if name == "large-sparse":
        values = smooth((60, 50, 40))
        return dtn.SparseTensor(np.argwhere(values > 1), values[values > 1], values.shape)
    if name == "table":
        return dtn.read(FOLDER / "trips.csv", **TRIPS)
    return dtn.read(FOLDER / f"{name}.tensor")


def options_of(case):
    """A recorded case's keywords for `dtn.fit`, in which `init` names a model file."""
    options = dict(case["options"])
    if "init" in options:
        options["init"] = dtn.load(FOLDER / options["init"])
    return options


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def _places(shape):
    return (np.arange(12)[:, None] * [5, 3, 11, 13][: len(shape)] + 1) % shape


def _axes(x):
    return [[axis.name, axis.size, axis.ordered, axis.binning] for axis in x.axes]


def predictions(model):
    return model.predict(_places(model.shape)).tolist()


def tensor_answers(x):
    known = x.known()
    facts = {"type": type(x).__name__, "axes": _axes(x), "labels": x.labels, "nnz": x.nnz}
    return plain(facts | {"values": x.to_dense().ravel(), "known": known.to_dense().sum(axis=0).ravel()})


def model_answers(model):
    first, second, *_ = model.modes
    labels = model.labels
    some = {mode: labels[mode][1] for mode in model.modes}
    return plain(
        {
            "type": type(model).__name__,
            "axes": _axes(model.factorization),
            "labels": labels,
            "expression": model.expression,
            "rank": model.rank,
            "types": [str(core.dtype) for core in model.cores],
            "norm": model.norm(),
            "predictions": predictions(model),
            "by_label": model.predict(some),
            "neighbours": model.similar({first: some[first]}, 3, "euclidean"),
            "pair_neighbours": model.similar({first: some[first], second: some[second]}, 3, "euclidean"),
            "recommended": model.recommend({first: some[first]}, second, 3),
        }
    )


def projection(model, x):
    """Values of the slices that x adds to the last mode, under the model's own loss and constraints."""
    grown = model.project(x, 2)
    return plain({"labels": grown.labels[2], "values": grown.to_dense()[:3, :2, model.shape[2] :].ravel()})
