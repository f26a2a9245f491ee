"""Bytes that every process makes and process 0 writes, compressed if the file's name says so."""

import bz2
import gzip
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.storage.atomic import on_first_process, opened_to_replace

ROWS = 1 << 17  # of one chunk


def _zstd(data: Any) -> bytes:
    import pyarrow as pa

    return pa.compress(data, "zstd", asbytes=True)


# Chunks are compressed one by one: in each of these formats, streams laid end to end are one stream.
COMPRESSORS: dict[str, Callable[[Any], bytes]] = {
    ".gz": partial(gzip.compress, compresslevel=3, mtime=0),
    ".bz2": bz2.compress,
    ".zst": _zstd,
}


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSORS else path


class Sink:
    """An open binary file, which only process 0 has. Every process makes every call."""

    def __init__(self, group: Group, file: Any, compress: Callable[[Any], bytes] = bytes) -> None:
        self.group, self.file, self.compress = group, file, compress

    def chunks(self, chunks: Iterable[bytes]) -> None:
        """Every process's finished chunks, in process order."""
        self.group.funnel(chunks, lambda chunk: self.file.write(chunk))

    def once(self, data: bytes | str) -> None:
        """Process 0's bytes or text."""
        raw = data.encode() if isinstance(data, str) else data
        self.chunks([self.compress(raw)] if self.group.process == 0 else [])

    def array(self, array: Array, dtype: Any) -> None:
        """Every process's numbers, in process order."""
        self.chunks(array[span].astype(dtype).tobytes() for span in threads.spans(len(array), 8 * ROWS))

    def lines(self, count: int, columns: Callable[[slice], Sequence[Array]]) -> None:
        """Every process's `count` lines of numbers, each with the fewest digits that give it back."""
        import pyarrow as pa
        from pyarrow import csv

        from dtn.io.arrow import from_numpy

        def text(span: slice) -> bytes:
            arrays, buffer = [from_numpy(column) for column in columns(span)], pa.BufferOutputStream()
            table = pa.Table.from_arrays(arrays, [str(n) for n in range(len(arrays))])
            csv.write_csv(table, buffer, csv.WriteOptions(include_header=False, delimiter=" "))
            return self.compress(buffer.getvalue())

        spans, step = threads.spans(count, ROWS) if count else [], 2 * self.group.cores
        with threads.using(self.group.cores):
            self.chunks(
                made
                for at in range(0, len(spans), step)
                for made in threads.each(text, spans[at : at + step])
            )

    def matrix(self, matrix: Array) -> None:
        """Process 0's matrix, a row a line."""
        self.lines(0 if self.group.process else len(matrix), lambda span: list(np.asarray(matrix[span]).T))


@contextmanager
def sink_at(path: Path, group: Group) -> Iterator[Sink]:
    """A file that takes the place of `path` if the block succeeds. Every process makes this call."""
    with on_first_process(group) as stack:
        with group.agreed():
            file = None if group.process else stack.enter_context(opened_to_replace(path))
        yield Sink(group, file, COMPRESSORS.get(path.suffix.lower(), bytes))
