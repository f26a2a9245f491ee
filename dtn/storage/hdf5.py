"""The HDF5 container: arrays and JSON records in groups. docs/model-file.md gives the layout.

Process 0 lays the file out, and every process writes its own range of each array. Reading maps the file.
"""

import errno
import json
import math
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.storage import shared_file
from dtn.storage.atomic import PathLike
from dtn.storage.checked import Blocks, CheckedArray
from dtn.storage.records import plain
from dtn.storage.shared_file import FirstProcessAlone, SharedFile, raw_bytes

FORMAT_VERSION = 2
SMALL_BYTES = 1 << 22  # an array up to this size is read and checked when the file is opened

# What h5py, json and NumPy raise on bytes that are not as they were written.
_DAMAGE = (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError, OverflowError)
_NO_DAMAGE = (errno.EACCES, errno.EPERM, errno.ENOMEM, errno.EMFILE)


def _table_name(name: str) -> str:
    return f"{name}.crc32"


@dataclass(frozen=True)
class Writer:
    """One group of a file that is being written. Every process makes every call."""

    file: SharedFile
    node: Any  # None except on process 0

    @property
    def group(self) -> Group:
        return self.file.group

    def child(self, name: str) -> "Writer":
        return self if self.node is None else replace(self, node=self.node.require_group(name))

    def record(self, value: Any, name: str = "record") -> None:
        """Process 0's value, as JSON."""
        self.array(name, np.array([json.dumps(plain(value)).encode()]))

    def array(self, name: str, array: Array) -> None:
        """Process 0's array."""
        if self.group.process == 0:
            Writer(FirstProcessAlone(self.file), self.node).rows(name, np.atleast_1d(array))

    def rows(self, name: str, rows: Array) -> None:
        """Every process's rows, in process order."""
        counts = self.group.counts(len(rows))
        dtype, row_shape = self.group.broadcast((rows.dtype, rows.shape[1:]))
        lengths = counts * dtype.itemsize * math.prod(row_shape)
        parts = int(lengths.max()) // shared_file.CHUNK_BYTES + 1
        spans = (slice(len(rows) * k // parts, len(rows) * (k + 1) // parts) for k in range(parts))
        chunks = (rows[span].astype(dtype, copy=False) for span in spans)
        self.runs(name, (int(counts.sum()), *row_shape), dtype, lengths, chunks)

    def runs(
        self, name: str, shape: Sequence[int], dtype: Any, lengths: Array, chunks: Iterable[Array]
    ) -> None:
        """An array of which each process has one run in C order, as `SharedFile.write` takes them."""
        dataset = None if self.node is None else self._set_aside(name, shape, dtype)
        offset = self.group.broadcast(None if dataset is None else dataset.id.get_offset())
        checksums = self.file.write(offset or 0, lengths, chunks)
        if dataset is not None:
            dataset.attrs["crc32"] = np.uint32(checksums.rest)
        if lengths.sum() >= shared_file.BLOCK_BYTES:
            self.rows(_table_name(name), checksums.blocks)

    def _set_aside(self, name: str, shape: Sequence[int], dtype: Any) -> Any:
        """A data set that has its place in the file, and nothing written there yet."""
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        return self.node.create_dataset(name, tuple(shape), dtype, dcpl=creation)


def _create(file: Any, content: str) -> Any:
    block = shared_file.BLOCK_BYTES
    # From version 1.8 on, HDF5's own structures have checksums.
    root = h5py.File(file, "w", libver=("v108", "v108"), alignment_threshold=block, alignment_interval=block)
    root.attrs["format"] = np.bytes_(f"dtn {content}")
    root.attrs["format_version"] = FORMAT_VERSION
    root.attrs["block_bytes"] = block
    return root


@contextmanager
def writing(path: PathLike, group: Group, content: str) -> Iterator[Writer]:
    """The root of a new file that holds a `content`, such as "model". Every process makes this call."""
    with shared_file.shared_file(path, group) as file, ExitStack() as stack:
        yield Writer(file, None if group.process else stack.enter_context(_create(file.file, content)))


@dataclass(frozen=True)
class Reader:
    """One group of an open file. Its arrays outlive the file's closing. No call is collective."""

    path: PathLike
    node: Any
    mapped: mmap.mmap
    block_bytes: int
    verify: bool
    checkers: Group

    def __contains__(self, name: str) -> bool:
        return name in self.node

    def child(self, name: str) -> "Reader":
        return replace(self, node=self.node[name])

    def among(self, group: Group) -> "Reader":
        """For processes that all read the same arrays, inside one `group.agreed()`.

        Each checks its share of every array at once, because damage that one process met later on could not
        be raised on the others.
        """
        return self if group.size == 1 else replace(self, verify=True, checkers=group)

    def record(self, name: str = "record", **options: Any) -> Any:
        return json.loads(self.array(name)[0], **options)

    def array(self, name: str) -> Array:
        """A checked array: in memory if it is small, and else read-only in the mapped file."""
        return replace(self, verify=True).lazy_array(name)

    def lazy_array(self, name: str, probed: bool = False) -> Any:
        """The same, but a large array is a `CheckedArray`, which is read and checked only as it is used.

        If it is only `probed` here and there, the system is told not to read ahead in it.
        """
        dataset = self.node[name]
        array = self._unchecked(dataset)
        small = array.nbytes * self.checkers.size <= SMALL_BYTES  # since every process copies it whole
        if (checksum := dataset.attrs.get("crc32")) is not None:  # a dense tensor of version 1 has none
            table = (
                self._unchecked(self.node[_table_name(name)]) if _table_name(name) in self else np.zeros(0)
            )
            fault = f"{self.path} is damaged: {dataset.name} fails its checksum"
            blocks = Blocks(raw_bytes(array), self.block_bytes, table, checksum, fault)
            if not small and not self.verify:
                if probed and len(table):
                    offset = dataset.id.get_offset()
                    self.mapped.madvise(mmap.MADV_RANDOM, offset - offset % mmap.PAGESIZE, array.nbytes)
                return CheckedArray(array, blocks)
            blocks.check_range((local() if small else self.checkers).share(len(blocks)))
        return array.copy() if small else array

    def _unchecked(self, dataset: Any) -> Array:
        shape, dtype = dataset.shape, dataset.dtype
        expect(dtype.kind in "biufS", f"{dataset.name} has the type {dtype}")
        if not (count := math.prod(shape)):
            return np.zeros(shape, dtype)
        offset = dataset.id.get_offset()
        expect(offset is not None, f"{dataset.name} is not stored in one piece")
        return np.frombuffer(self.mapped, dtype, count, offset).reshape(shape)


def expect(condition: Any, fault: str) -> None:
    """Inside `reading`, refuse the file as damaged unless the condition holds."""
    if not condition:
        raise ValueError(fault)


def _content(file: Any) -> str | None:
    mark = file.attrs.get("format")
    return mark[4:].decode() if isinstance(mark, bytes) and mark.startswith(b"dtn ") else None


def content_of(path: PathLike) -> str | None:
    """What dtn stored in a file, such as "model"; None if it is no readable HDF5 file of dtn's."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return _content(file)
    except _DAMAGE:
        return None


@contextmanager
def reading(path: PathLike, content: str, verify: bool = False) -> Iterator[Reader]:
    """The root of a file that must hold a `content`. Not collective: put it inside `group.agreed()`.

    Any fault in the block is reported as damage. `verify` checks lazy arrays at once too.
    """
    if not os.path.isfile(path):
        raise InputError(f"cannot read {path}: {'it is no file' if os.path.exists(path) else 'no such file'}")
    try:
        # One descriptor serves HDF5 and the map, so both see the same file even if it is being replaced.
        with open(path, "rb") as raw, h5py.File(raw, "r") as file:
            if (found := _content(file)) != content:
                raise InputError(
                    f"{path} is no dtn {content} file" + (f": it holds a {found}" if found else "")
                )
            if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, which is newer than this dtn reads "
                    f"({FORMAT_VERSION}); upgrade dtn"
                )
            mapped = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
            yield Reader(path, file, mapped, int(file.attrs.get("block_bytes", 1)), verify, local())
    except InputError:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in _NO_DAMAGE:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(f"{path} is damaged, or is no dtn {content} file: {error}") from None
