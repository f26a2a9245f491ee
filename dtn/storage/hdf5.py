"""The HDF5 container: arrays and JSON records in groups, written by process 0 and read by memory maps."""

import io
import json
import math
import mmap
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.storage.atomic import PathLike, on_first_process, replacing
from dtn.storage.records import plain

FORMAT_VERSION = 1
CHUNK_BYTES = 1 << 23  # of one message to process 0
SMALL_BYTES = 1 << 22  # an array up to this size is read and checked when the file is opened

# What h5py, json and NumPy raise on bytes that are not as they were written.
_DAMAGE = (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError, OverflowError)


class _Sink(io.FileIO):
    """A file that keeps a failed write to itself, because HDF5 can crash when it closes after one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error.with_traceback(None)
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


def _bytes(array: Array) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@dataclass(frozen=True)
class Writer:
    """One group of a file that is being written. Every process makes every call."""

    group: Group
    node: Any = None  # this and the sink are on process 0 only
    sink: Any = None

    def child(self, name: str) -> "Writer":
        return self if self.node is None else replace(self, node=self.node.require_group(name))

    def record(self, value: Any, name: str = "record") -> None:
        """Process 0's value, as JSON."""
        self.array(name, np.array([json.dumps(plain(value)).encode()]))

    def array(self, name: str, array: Array) -> None:
        """Process 0's array."""
        array = np.atleast_1d(array)
        self.rows(name, array if self.group.process == 0 else array[:0])

    def rows(self, name: str, rows: Array) -> None:
        """Every process's rows, in process order."""
        spans = threads.spans(len(rows), CHUNK_BYTES // max(1, rows[:1].nbytes))
        shape = (self.group.sum(len(rows)), *rows.shape[1:])
        self.stream(name, shape, rows.dtype, (rows[span] for span in spans))

    def stream(self, name: str, shape: Sequence[int], dtype: Any, chunks: Iterable[Array]) -> None:
        """An array from every process's chunks of rows, which are made one at a time."""
        dataset = self._dataset(name, shape, dtype)
        filled = checksum = 0

        def append(chunk: Array) -> None:
            nonlocal filled, checksum
            chunk = np.ascontiguousarray(chunk, dataset.dtype)
            dataset[filled : filled + len(chunk)] = chunk
            filled, checksum = filled + len(chunk), zlib.crc32(_bytes(chunk), checksum)
            self.sink.check()

        self.group.funnel((chunk for chunk in chunks if chunk.size), append)
        if dataset is not None:
            dataset.attrs["crc32"] = np.uint32(checksum)

    def blocks(
        self, name: str, shape: Sequence[int], dtype: Any, blocks: Iterable[tuple[Sequence[int], Array]]
    ) -> None:
        """An array from every process's (offset, block) pairs, which tile it. It gets no checksum."""
        dataset = self._dataset(name, shape, dtype)

        def place(pair: tuple[Sequence[int], Array]) -> None:
            offset, block = pair
            dataset[tuple(slice(at, at + n) for at, n in zip(offset, block.shape, strict=True))] = block
            self.sink.check()

        self.group.funnel((pair for pair in blocks if pair[1].size), place)

    def _dataset(self, name: str, shape: Sequence[int], dtype: Any) -> Any:
        return None if self.node is None else self.node.create_dataset(name, tuple(shape), dtype)


@contextmanager
def writing(path: PathLike, group: Group, content: str) -> Iterator[Writer]:
    """The root of a new file that holds a `content`, such as "model". Every process makes this call."""
    with on_first_process(group) as stack:
        root = Writer(group)
        with group.agreed():
            if group.process == 0:
                sink = stack.enter_context(_Sink(stack.enter_context(replacing(path)), "r+"))
                stack.callback(sink.check)
                # From version 1.8 on, HDF5's own structures have checksums.
                file = h5py.File(sink, "w", libver=("v108", "v108"), alignment_interval=64)
                root = Writer(group, stack.enter_context(file), sink)
                file.attrs["format"] = np.bytes_(f"dtn {content}")
                file.attrs["format_version"] = FORMAT_VERSION
        yield root


@dataclass(frozen=True)
class Reader:
    """One group of an open file. Its arrays outlive the file's closing. No call is collective."""

    node: Any
    mapped: mmap.mmap
    verify: bool

    def __contains__(self, name: str) -> bool:
        return name in self.node

    def child(self, name: str) -> "Reader":
        return replace(self, node=self.node[name])

    def record(self, name: str = "record", **options: Any) -> Any:
        return json.loads(self.array(name)[0], **options)

    def array(self, name: str, probed: bool = False) -> Array:
        """A small array, checked, in memory; or a large one, read-only, that is read as it is used.

        If it is only `probed` here and there, the system is told not to read ahead in it.
        """
        dataset = self.node[name]
        expect(dataset.dtype.kind in "biufS", f"{dataset.name} has the type {dataset.dtype}")
        if not (count := math.prod(dataset.shape)):
            return np.zeros(dataset.shape, dataset.dtype)
        offset = dataset.id.get_offset()
        expect(offset is not None, f"{dataset.name} is not stored in one piece")
        array = np.frombuffer(self.mapped, dataset.dtype, count, offset).reshape(dataset.shape)
        small = array.nbytes <= SMALL_BYTES
        if (small or self.verify) and "crc32" in dataset.attrs:
            expect(zlib.crc32(_bytes(array)) == dataset.attrs["crc32"], f"{dataset.name} fails its checksum")
        if probed and not small:
            self.mapped.madvise(mmap.MADV_RANDOM, offset - offset % mmap.PAGESIZE, array.nbytes)
        return array.copy() if small else array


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

    Any fault in the block is reported as damage. `verify` checks the large arrays too, by reading them.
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
            yield Reader(file, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ), verify)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is no dtn {content} file: {error}") from None
