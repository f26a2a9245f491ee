"""Collective operations. One process alone is the same class, with no MPI library behind it."""

import logging
import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError

T = TypeVar("T")

# No single message is larger, which keeps every count and displacement far below 2^31.
MESSAGE_BYTES = 1 << 28


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _pieces(array: Array) -> list[Array]:
    raw = _bytes(array)
    return [raw[at : at + MESSAGE_BYTES] for at in range(0, len(raw), MESSAGE_BYTES)]


def _split(array: Array, counts: Array) -> list[Array]:
    return np.split(array, np.cumsum(counts)[:-1])


class Group:
    """The processes that share a tensor or a model. Every process makes every call.

    `received` counts the bytes that have arrived from other processes, `calls` the blocking calls of the
    MPI library, and `waiting` the seconds spent in them.
    """

    def __init__(self, comm: Any = None, cores: int = 1, neighbours: int = 1) -> None:
        self.comm = comm
        self.size: int = 1 if comm is None else comm.size
        self.process: int = 0 if comm is None else comm.rank
        self.cores = cores  # that this process may keep busy
        self.neighbours = neighbours  # processes that share this machine's memory, this one included
        self.received = 0
        self.calls = 0
        self.waiting = 0.0

    def _blocking(self, call: Callable[..., T], *arguments: Any) -> T:
        began = time.perf_counter()
        result = call(*arguments)
        self.calls += 1
        self.waiting += time.perf_counter() - began
        return result

    def sum(self, value: Any) -> Any:
        return self._reduce(value, "SUM")

    def max(self, value: Any) -> Any:
        return self._reduce(value, "MAX")

    def min(self, value: Any) -> Any:
        return self._reduce(value, "MIN")

    def any(self, flag: Any) -> bool:
        return bool(self.max(int(bool(flag))))

    def _reduce(self, value: Any, operation: str) -> Any:
        """Arrays give arrays, and scalars give Python scalars."""
        total = np.asarray(value)
        if self.size > 1:
            from mpi4py import MPI

            total = total.copy(order="C")
            for piece in _pieces(total):
                self._blocking(
                    self.comm.Allreduce, MPI.IN_PLACE, piece.view(total.dtype), getattr(MPI, operation)
                )
            self.received += total.nbytes
        return total if total.ndim or isinstance(value, np.ndarray) else total.item()

    def allgather(self, item: T) -> list[T]:
        """Every process's Python object, in process order."""
        if self.size == 1:
            return [item]
        mine = np.frombuffer(pickle.dumps(item), np.uint8)
        counts = self.counts(len(mine))
        return [pickle.loads(part.data) for part in _split(self.concatenate(mine, counts), counts)]

    def broadcast(self, item: T, root: int = 0) -> T:
        return item if self.size == 1 else self._blocking(self.comm.bcast, item, root)

    def say(self, message: str, level: int = logging.WARNING) -> None:
        """Log process 0's message, so that it shows once. Not collective."""
        if self.process == 0:
            logging.getLogger("dtn").log(level, message)

    def counts(self, count: int) -> Array:
        """Every process's count."""
        counts = np.zeros(self.size, np.int64)
        counts[self.process] = count
        return self.sum(counts)

    def share(self, count: int) -> range:
        """This process's part when `count` things are dealt out evenly, in order."""
        return range(count * self.process // self.size, count * (self.process + 1) // self.size)

    def span(self, count: int) -> slice:
        """`share`, for indexing."""
        mine = self.share(count)
        return slice(mine.start, mine.stop)

    def concatenate(self, array: Array, counts: Array | None = None) -> Array:
        """Every process's rows, in process order."""
        if self.size == 1:
            return array
        counts = self.counts(len(array)) if counts is None else counts
        whole = np.empty((counts.sum(), *array.shape[1:]), array.dtype)
        whole[counts[: self.process].sum() :][: len(array)] = array
        if whole.nbytes <= MESSAGE_BYTES:
            from mpi4py import MPI

            self._blocking(
                self.comm.Allgatherv,
                MPI.IN_PLACE,
                [_bytes(whole), counts * (whole.nbytes // max(1, len(whole)))],
            )
        else:
            for root, part in enumerate(_split(whole, counts)):
                for piece in _pieces(part):
                    self._blocking(self.comm.Bcast, piece, root)
        self.received += whole.nbytes - array.nbytes
        return whole

    def transpose(self, table: Array) -> Array:
        """Row p of `table` goes to process p; row p of the result came from process p."""
        if self.size == 1:
            return table
        result = np.empty(table.shape, table.dtype)
        self._blocking(self.comm.Alltoall, np.ascontiguousarray(table), result)
        self.received += result.nbytes
        return result

    def exchange(self, array: Array, sent: Array, arriving: Array) -> Array:
        """Send `sent[p]` consecutive rows to each process p, and receive `arriving[p]` from it."""
        return self.exchange_together((array, sent, arriving))[0]

    def exchange_together(self, *exchanges: tuple[Array, Array, Array]) -> list[Array]:
        """Start several exchanges, and wait once. Only processes with rows for each other send messages."""
        if self.size == 1:
            return [array for array, _, _ in exchanges]
        results, requests, copies = [], list[Any](), list[tuple[Array, Array]]()
        # Both ends of a message know its length, so they agree on its way without asking the others.
        longest = 4 * MESSAGE_BYTES // self.size
        for array, sent, arriving in exchanges:
            results.append(np.empty((arriving.sum(), *array.shape[1:]), array.dtype))
            row = array.itemsize * math.prod(array.shape[1:])
            outgoing = [_bytes(np.ascontiguousarray(array)), sent * row]
            incoming = [_bytes(results[-1]), arriving * row]
            if max(outgoing[1].max(), incoming[1].max()) <= longest:
                requests.append(self.comm.Ialltoallv(outgoing, incoming))
            else:
                copies += self._start_long(_split(*outgoing), _split(*incoming), longest, requests)
            self.received += results[-1].nbytes - row * int(arriving[self.process])
        self._blocking(requests[0].Waitall, requests)
        for target, source in copies:
            target[: len(source)] = source
        return results

    def _start_long(
        self, outgoing: list[Array], incoming: list[Array], longest: int, requests: list[Any]
    ) -> list[tuple[Array, Array]]:
        """Short messages go together, and long ones in pieces. Returns the (target, source) still to copy."""
        short = [part[: len(part) * (len(part) <= longest)] for part in outgoing]
        sent = np.array([len(part) for part in short])
        arriving = np.array([len(part) * (len(part) <= longest) for part in incoming])
        arrived = np.empty(arriving.sum(), np.uint8)
        requests.append(self.comm.Ialltoallv([np.concatenate(short), sent], [arrived, arriving]))
        for start, parts in (self.comm.Irecv, incoming), (self.comm.Isend, outgoing):
            for other, part in enumerate(parts):
                if other != self.process and len(part) > longest:
                    requests += [start(piece, other) for piece in _pieces(part)]
        own = incoming[self.process], outgoing[self.process]
        return [*zip(incoming, _split(arrived, arriving), strict=True), own]

    def exchange_objects(self, items: Sequence[T]) -> list[T]:
        """Item p goes to process p; item p of the result came from process p."""
        if self.size == 1:
            return list(items)
        packed = [pickle.dumps(item) for item in items]
        sent = np.array([len(item) for item in packed])
        arriving = self.transpose(sent)
        raw = self.exchange(np.frombuffer(b"".join(packed), np.uint8), sent, arriving)
        return [pickle.loads(part.data) for part in _split(raw, arriving)]

    def funnel(self, chunks: Iterable[T], consume: Callable[[T], object]) -> None:
        """Process 0 consumes every process's chunks, in process order, holding one at a time.

        Making a chunk must not need the other processes. A chunk is never None.
        """
        incoming = self._incoming()
        with self.agreed():
            try:
                for chunk in chunks:
                    consume(chunk) if self.process == 0 else self._blocking(self.comm.ssend, chunk, 0)
                for chunk in incoming:
                    consume(chunk)
            finally:
                if self.process:
                    self._blocking(self.comm.ssend, None, 0)
                for _ in incoming:  # a writer that failed must still release the senders
                    pass

    def _incoming(self) -> Iterator[Any]:
        for sender in range(1, self.size if self.process == 0 else 0):
            while (chunk := self._blocking(self.comm.recv, None, sender)) is not None:
                yield chunk

    @contextmanager
    def agreed(self) -> Iterator[None]:
        """If the block raises InputError or OSError anywhere, raise the first such error everywhere.

        The block must make no collective call that an error could skip.
        """
        failure: Exception | None = None
        try:
            yield
        except (InputError, OSError) as error:
            failure = error
        first = self.min(self.size if failure is None else self.process)
        if first < self.size:
            shared = self.broadcast(failure, first)
            raise failure if first == self.process else shared  # type: ignore[misc]
