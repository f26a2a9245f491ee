"""A new file of which every process writes its own ranges.

An array is cut into blocks, and each block has one writer and one checksum. So no two processes write to
the same page, which file systems such as NFS do not make safe.
"""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32  # zlib's checksum, four times as fast

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.routing import Route
from dtn.storage.atomic import PathLike, on_first_process, replacing

BLOCK_BYTES = 1 << 12
CHUNK_BYTES = 1 << 22  # that a process prepares and writes at a time
CACHED_BYTES = 1 << 26  # of a process's part, which stay in memory for the query that often follows


class QuietFile(io.FileIO):
    """A file that keeps a failed write to itself until `check`.

    HDF5 can crash when it closes after one, and a process that left early would keep the others waiting.
    """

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


class Checksums(NamedTuple):
    """CRC-32s of the whole blocks that start in this process's range, and on process 0 of the `rest`."""

    blocks: Array
    rest: int


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _block_checksums(data: Array) -> Array:
    return np.fromiter(map(crc32, data.reshape(-1, BLOCK_BYTES)), np.uint32)


class SharedFile:
    """Every process makes every call. Process 0 has `file` open from the start, and the others as needed."""

    def __init__(self, group: Group, path: Path, file: QuietFile | None, closing: ExitStack) -> None:
        self.group, self.path, self.file, self._closing = group, path, file, closing
        self._written = self._freed_from = 0

    @cached_property
    def _all_reach_it(self) -> bool:
        """False if the folder is on a disk that only some machines have."""
        if self.file is None:
            with suppress(OSError):
                self.file = self._closing.enter_context(QuietFile(self.path, "r+"))
        return not self.group.any(self.file is None)

    def check(self) -> None:
        """Raise, on every process, the error of a write that failed on any."""
        with self.group.agreed():
            if self.file:
                self.file.check()

    def _put_here(self, piece: tuple[int, Array]) -> None:
        offset, data = piece
        if len(data):
            assert self.file is not None
            self.file.seek(offset)
            self.file.write(data)
            if len(data) >= CHUNK_BYTES // 4:
                self._hand_to_disk(self.file, offset, len(data))

    def _hand_to_disk(self, file: QuietFile, offset: int, length: int) -> None:
        """Start the disk's work now, which the final flush would otherwise wait for.

        The same advice frees pages that have reached the disk. So a large file reuses a few pages, where
        fresh ones for all of it can cost several times as much as the writing.
        """
        if self._written < CACHED_BYTES:
            self._freed_from = offset
        self._written += length
        start = min(offset, self._freed_from)
        with suppress(AttributeError, OSError):  # it is only advice, and not every system takes it
            os.posix_fadvise(file.fileno(), start, offset + length - start, os.POSIX_FADV_DONTNEED)

    def _put(self, pieces: list[tuple[int, Array]]) -> None:
        if self._all_reach_it:
            for piece in pieces:
                self._put_here(piece)
        else:
            self.group.funnel(pieces, self._put_here)

    def write(self, offset: int, lengths: Array, chunks: Iterable[Array]) -> Checksums:
        """Write an array of which process p has `lengths[p]` bytes, in process order.

        Every process gives the same number of chunks, which may be empty, so making one may be collective.
        """
        ends = np.cumsum(lengths)
        start = int(ends[self.group.process] - lengths[self.group.process])
        blocks_end = int(ends[-1]) // BLOCK_BYTES * BLOCK_BYTES
        head = tail = np.zeros(0, np.uint8)  # this process's parts of the blocks at its two ends
        head_length = -start % BLOCK_BYTES
        at = start + head_length  # where the next whole block goes
        checksums = []
        for data in map(raw_bytes, chunks):
            wanted = head_length - len(head)
            head, data = np.concatenate([head, data[:wanted]]), data[wanted:]
            wanted = -len(tail) % BLOCK_BYTES
            tail, data = np.concatenate([tail, data[:wanted]]), data[wanted:]
            pieces = []
            for part in (tail, data):
                whole = part[: len(part) // BLOCK_BYTES * BLOCK_BYTES]
                pieces.append((offset + at, whole))
                checksums.append(_block_checksums(whole))
                at += len(whole)
            tail = np.concatenate([part[len(part) // BLOCK_BYTES * BLOCK_BYTES :] for part in (tail, data)])
            if blocks_end:
                self._put(pieces)
            self.check()
        given = len(head) + BLOCK_BYTES * sum(map(len, checksums)) + len(tail)
        assert given == lengths[self.group.process], "the chunks do not fill this process's range"

        # A block that several processes have parts of goes to the first of them. The bytes after the last
        # whole block go to process 0, which may put other things on their page.
        places = np.array([start - start % BLOCK_BYTES, at])
        writers = np.where(places < blocks_end, np.searchsorted(ends, places, "right"), 0)
        arrived = Route(self.group, writers.repeat([len(head), len(tail)])).send(np.concatenate([head, tail]))
        block, rest = np.split(arrived, [len(arrived) // BLOCK_BYTES * BLOCK_BYTES])
        if blocks_end:
            self._put([(offset + at, block)])
        self._put_here((offset + blocks_end, rest))
        return Checksums(np.concatenate([*checksums, _block_checksums(block)]), crc32(rest.data))


class FirstProcessAlone(SharedFile):
    """For what process 0 writes with no message. A failure waits for the next check that all make."""

    def __init__(self, shared: SharedFile) -> None:
        super().__init__(Group(), shared.path, shared.file, ExitStack())

    def check(self) -> None:
        pass


@contextmanager
def shared_file(path: PathLike, group: Group) -> Iterator[SharedFile]:
    """A file that takes the place of `path` if the block succeeds. Every process makes this call."""
    with on_first_process(group) as stack:
        temporary: Any = None
        with group.agreed():
            if group.process == 0:
                temporary = stack.enter_context(replacing(path))
            file = temporary and stack.enter_context(QuietFile(temporary, "r+"))
        shared = SharedFile(group, group.broadcast(temporary), file, stack)
        yield shared
        shared.check()
        with group.agreed():  # every range must be on the disk before process 0 renames the file
            if group.process and shared.file:
                os.fsync(shared.file.fileno())
