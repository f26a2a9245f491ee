"""Writing small files for every process, and looking at what was read."""

import numpy as np

from dtn.parallel import launch
from dtn.tensors.ordering import ascends


def write_file(folder, name, content):
    """`content` is text, bytes, or a function that writes to a path."""
    path, group = folder / name, launch.world()
    if group.process == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    group.sum(0)
    return path


def held(x):
    """Every entry, after checking the invariants that a fit relies on."""
    assert ascends(x.columns)
    assert [c.dtype for c in x.columns] == [np.uint32 if size <= 2**32 else np.int64 for size in x.shape]
    mine = list(zip(zip(*(c.tolist() for c in x.columns), strict=True), x.values.tolist(), strict=True))
    everything = dict(entry for part in x.group.allgather(mine) for entry in part)
    assert len(everything) == x.nnz
    return everything


def by_label(x):
    labels = list(x.labels.values())
    return {tuple(names[p] for names, p in zip(labels, key, strict=True)): v for key, v in held(x).items()}
