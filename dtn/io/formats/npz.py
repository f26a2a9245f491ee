"""The .npz files of NumPy, SciPy's sparse module and pydata/sparse."""

import math
import zipfile
from pathlib import Path

import numpy as np

from dtn.arrays import Array, real_array
from dtn.errors import InputError
from dtn.io.formats.npy import read_header
from dtn.io.formats.parts import (
    Block,
    Part,
    Scattered,
    checked_entries,
    chosen,
    rows_at,
    sizes_of,
    whole_numbers,
)
from dtn.io.objects import require_zero_fill
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import plain_axes


class Member:
    """One array of an archive. Only the part that is asked for is kept in memory."""

    def __init__(self, archive: zipfile.ZipFile, name: str, group: Group) -> None:
        self.archive, self.name, self.group = archive, name, group
        with archive.open(name) as file:
            self.shape, self.order, self.dtype = read_header(file, archive.getinfo(name).file_size)
            self.start = file.tell()

    def flat(self, span: range) -> Array:
        """Consecutive values, in their stored order."""
        width = self.dtype.itemsize
        memory.require(self.group, 2 * len(span) * width, f"its array {self.name}")
        with self.archive.open(self.name) as file:
            file.seek(self.start + span.start * width)
            return np.frombuffer(file.read(len(span) * width), self.dtype, len(span))

    def whole(self) -> Array:
        return self.flat(range(math.prod(self.shape))).reshape(self.shape, order=self.order)

    @property
    def slowest(self) -> int:
        return 0 if self.order == "C" else len(self.shape) - 1

    def slices(self, span: range) -> Array:
        """A range of the axis that varies slowest in the file."""
        shape = list(self.shape)
        step, shape[self.slowest] = math.prod(shape) // max(1, shape[self.slowest]), len(span)
        return self.flat(range(span.start * step, span.stop * step)).reshape(shape, order=self.order)


def members(archive: zipfile.ZipFile, group: Group) -> dict[str, Member]:
    return {name[:-4]: Member(archive, name, group) for name in archive.namelist() if name.endswith(".npy")}


def read(path: Path, name: str | None, group: Group) -> Part:
    with zipfile.ZipFile(path) as archive:
        if name is not None and f"{name}.npy" in archive.namelist():
            return _dense(Member(archive, f"{name}.npy", group), group)
        arrays = members(archive, group)
        if name is None and {"shape", "data"} < set(arrays) and {"format", "fill_value"} & set(arrays):
            return _sparse(path, arrays, group)
        return _dense(arrays[chosen([key for key in arrays if len(arrays[key].shape) > 1], name)], group)


def _dense(member: Member, group: Group) -> Block:
    axes = plain_axes(member.shape)
    mine, offset = group.share(member.shape[member.slowest]), [0] * len(axes)
    offset[member.slowest] = mine.start
    return Block(real_array(member.slices(mine), "the values"), offset, axes)


def _sparse(path: Path, arrays: dict[str, Member], group: Group) -> Scattered:
    shape, data = sizes_of(arrays["shape"].whole()), arrays["data"]
    axes = plain_axes(shape)
    layout = arrays["format"].whole().astype(str).item() if "format" in arrays else ""
    if "fill_value" in arrays:
        require_zero_fill(arrays["fill_value"].whole().item())
    if layout in ("bsr", "dia"):
        indices, values = _by_scipy(path, arrays, group)
        return checked_entries(indices, values, axes)
    (nnz,), mine = data.shape, group.share(data.shape[0])
    if any(arrays[key].shape[-1] != nnz for key in {"row", "col", "coords", "indices"} & set(arrays)):
        raise InputError(f"it has {nnz} values, and another number of indices")
    if "row" in arrays:
        indices = [arrays["row"].flat(mine), arrays["col"].flat(mine)]
    elif "coords" not in arrays:
        leading = sizes_of(arrays["compressed_axes"].whole()) if "compressed_axes" in arrays else None
        indices = _expanded(arrays, shape, leading or [int(layout == "csc")], mine)
    elif (coords := arrays["coords"]).order == "F":
        indices = list(coords.slices(mine))
    else:
        indices = [
            coords.flat(range(n * nnz + mine.start, n * nnz + mine.stop)) for n in range(coords.shape[0])
        ]
    return checked_entries(indices, data.flat(mine), axes)


def _expanded(arrays: dict[str, Member], shape: list[int], leading: list[int], mine: range) -> list[Array]:
    """The indices of a CSR matrix whose rows run over the `leading` modes, and columns over the rest."""
    rows = rows_at(arrays["indptr"].whole(), arrays["data"].shape[0], mine)
    trailing = [mode for mode in range(len(shape)) if mode not in leading]
    found = {}
    for modes, linear in ((leading, rows), (trailing, arrays["indices"].flat(mine))):
        for mode in modes[:0:-1]:
            linear, found[mode] = np.divmod(
                whole_numbers(linear, "the indices").astype(np.int64), shape[mode]
            )
        found[modes[0]] = linear
    return [found[mode] for mode in range(len(shape))]


def _by_scipy(path: Path, arrays: dict[str, Member], group: Group) -> tuple[list[Array], Array]:
    """Block and diagonal layouts are rare, so each process loads them whole."""
    from scipy.sparse import load_npz

    memory.require(group, 48 * sum(math.prod(member.shape) for member in arrays.values()), "the matrix")
    matrix = load_npz(path)
    if matrix.format == "bsr":
        matrix.check_format(full_check=True)
    matrix = matrix.tocoo()
    mine = group.span(len(matrix.data))
    return [index[mine] for index in matrix.coords], matrix.data[mine]
