"""Small models of every kind, with unequal sizes and ranks, each beside its dense array by einsum."""

import numpy as np

import dtn
from dtn.api.models import wrap
from dtn.networks.alignment import on_group

KINDS = ["cp", "tucker", "tt", "tr", "pitf", "shared"]
SHAPE = (5, 4, 6)
LABELS = {"who": ["ann", "bo", "cy", "di", "éd"], "what": ["007", "7", "NA", "=1+1"], "when": list("abcdef")}


def small_model(kind, seed=0, labels=LABELS):
    """The kind "shared" has a core with two data modes, which are not in the output's order."""
    rng, (i, j, k) = np.random.default_rng(seed), SHAPE

    def random(*shapes):
        return [rng.normal(size=shape) for shape in shapes]

    if kind == "cp":
        arrays = random(3, (i, 3), (j, 3), (k, 3))
        return dtn.CP(arrays[0], arrays[1:], labels=labels), np.einsum("a,ia,ja,ka->ijk", *arrays)
    if kind == "tucker":
        arrays = random((2, 3, 4), (i, 2), (j, 3), (k, 4))
        return dtn.Tucker(arrays[0], arrays[1:], labels=labels), np.einsum("abc,ia,jb,kc->ijk", *arrays)
    if kind in ("tt", "tr"):
        ends, build = (1, dtn.TensorTrain) if kind == "tt" else (4, dtn.TensorRing)
        arrays = random((ends, i, 2), (2, j, 3), (3, k, ends))
        return build(arrays, labels=labels), np.einsum("cia,ajb,bkc->ijk", *arrays)
    if kind == "pitf":
        u = {(a, b): rng.normal(size=(SHAPE[a], 2)) for a in range(3) for b in range(3) if a != b}
        dense = (u[0, 1] @ u[1, 0].T)[:, :, None] + (u[0, 2] @ u[2, 0].T)[:, None] + u[1, 2] @ u[2, 1].T
        return dtn.PITF(u, labels=labels), dense
    arrays = random((k, 2, i), (2, 3), (3, j))
    return dtn.Network("kai,ab,bj->ijk", arrays, labels=labels), np.einsum("kai,ab,bj->ijk", *arrays)


def spread(model, group):
    """The model with its rows scattered over the processes, as a fit leaves it."""
    shared = on_group(model.factorization, group)
    if group.size > 1:
        shared.cores = [core.moved(group, None) for core in shared.cores]
    return wrap(shared)


def labelled(tensor, labels=LABELS):
    """The tensor with these names and labels, of which each process holds a block."""
    from dtn.tensors.axes import Axis
    from dtn.tensors.labels import TextLabels

    def axis(name, texts):
        mine = tensor.group.share(len(texts))
        return Axis(name, len(texts), TextLabels.from_texts(texts[mine.start : mine.stop], tensor.group))

    tensor.axes = tuple(axis(*item) for item in labels.items())
    return tensor


def sparse(dense, stored=None):
    coords = np.argwhere(dense if stored is None else stored)
    return dtn.SparseTensor(coords, dense[tuple(coords.T)], dense.shape)


def key_of(entry):
    return {mode: texts[at] for (mode, texts), at in zip(LABELS.items(), entry, strict=True)}
