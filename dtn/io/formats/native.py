"""dtn's own binary form of a tensor, in HDF5. docs/formats.md gives the layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats.parts import Part, own_block
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.storage.atomic import PathLike
from dtn.storage.axes import read_axes, write_axes
from dtn.storage.dense import own_run, values_of
from dtn.storage.hdf5 import expect, reading, writing
from dtn.tensors.axes import Axis, plain_axes
from dtn.tensors.dense import DenseTensor
from dtn.tensors.entries import position_type
from dtn.tensors.ordering import ascends, sorting_order, take
from dtn.tensors.ranges import in_ranges
from dtn.tensors.sparse import SparseTensor


def write_tensor(x: SparseTensor | DenseTensor, path: PathLike, origin: object = None) -> None:
    """An earlier file stays whole if this fails. Every process makes this call.

    In a checkpoint's copy, which has an `origin`, each process's entries come back as they were.
    """
    with writing(path, x.group, "tensor") as root:
        write_axes(root, x.axes)
        if origin is not None:
            root.record(origin, "origin")
        if isinstance(x, DenseTensor):
            root.record({"layout": "dense"})
            dtype = x.stored_type()
            root.runs("values", x.shape, dtype, *own_run(x.shape, dtype, x.group, values_of(x)))
            return
        if origin is None:
            x = in_ranges(x)
        else:
            root.array("shares", x.group.counts(len(x.values)))
        arrays = {f"positions/{mode}": column for mode, column in enumerate(x.columns)} | {"values": x.values}
        if x.observed is not None:
            arrays["observed"] = x.observed
        root.record({"layout": "sparse", "repeats": x.repeats})
        for name, array in arrays.items():
            root.rows(name, array)


@dataclass
class _Range:
    """A process's range of the sorted entries."""

    path: Path
    arrays: dict[str, Array]
    merged: int
    axes: Sequence[Axis]

    def tensor(self, group: Group, repeats: str | None) -> SparseTensor:
        columns = [self.arrays[f"positions/{mode}"] for mode in range(len(self.axes))]
        x = SparseTensor.from_sorted(columns, self.arrays["values"], self.axes, group)
        x.repeats, x.observed = self.merged, self.arrays.get("observed")
        if repeats is not None and x.repeats:
            raise InputError(
                f"{self.path}: its repeats were combined when it was written; leave out --repeats"
            )
        return x


def read(path: Path, name: str | None, group: Group) -> Part:
    with reading(path, "tensor") as root:
        axes, facts, values = read_axes(root.among(group)), root.record(), root.lazy_array("values")
        shape = tuple(axis.size for axis in plain_axes([axis.size for axis in axes]))
        if facts["layout"] == "dense":
            expect(values.shape == shape, f"its values have the shape {values.shape}, not {shape}")
            # A sampled fit reads little of a tensor that is too large for memory, and checks only that.
            if 2 * values.nbytes < group.size * memory.allowance(group):
                values = root.among(group).array("values")
            part = own_block(values, group)
            part.axes = axes
            return part
        mine, arrays = group.share(len(values)), {}
        shares = root.array("shares") if "shares" in root else ()
        if len(shares) == group.size:
            mine = range(sum(shares[: group.process]), sum(shares[: group.process + 1]))
        memory.require(group, len(mine) * (8 + 4 * len(axes)), f"a tensor of {len(values):,} nonzeros")
        types = {f"positions/{mode}": position_type(size) for mode, size in enumerate(shape)}
        for key in (*types, "values", *["observed"] * ("observed" in root)):
            array = root.among(group).array(key)
            expect(
                array.shape == values.shape[:1] and array.dtype == types.get(key, np.float64), f"{key} is bad"
            )
            arrays[key] = np.array(array[mine.start : mine.stop])
        if len(shares) not in (0, group.size):
            order = sorting_order([arrays[key] for key in types])
            for key in arrays:
                arrays[key] = take(arrays[key], order)
        columns = [arrays[key] for key in types]
        for column, size in zip(columns, shape, strict=True):
            expect(
                column.min(initial=0) >= 0 and column.max(initial=0) < size, "an entry is outside its shape"
            )
        expect(ascends(columns), "its entries are out of order")
        return _Range(path, arrays, facts["repeats"], axes)
