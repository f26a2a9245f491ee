"""Text files, plain or compressed, cut into blocks of whole records and shared out over processes."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel import threads
from dtn.parallel.group import Group

T = TypeVar("T")

BLOCK_BYTES = 1 << 21
HEAD_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 24

_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18": "zstd",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ENCODING_CURE = "name its encoding, as in --encoding cp1252 for Windows in western Europe and the Americas"


class TextFile:
    """A reader sets `body`, the offset where records begin, and `row_ends` if quotes may hold line breaks."""

    row_ends: Callable[[bytes, bool], tuple[Array, bool]] | None = None

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.size = path.stat().st_size
        with open(path, "rb") as stream:
            magic = stream.read(10)
        self.codec = next((codec for start, codec in _CODECS.items() if re.match(start, magic)), None)
        self.encoding = "utf-8"
        with self.open() as stream:
            start = stream.read(4)
        marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
        self.encoding = marked or codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        self.body = len(codecs.BOM_UTF8) if marked == "utf-8" else 0

    @property
    def seekable(self) -> bool:
        return self.codec is None and self.encoding == "utf-8"

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The decompressed text in UTF-8, as a stream of bytes. Offsets count these."""
        with open(self.path, "rb") as file:
            if self.seekable:
                yield file
                return
            import pyarrow as pa

            try:
                with pa.input_stream(file, self.codec) as stream:
                    yield pa.transcoding_input_stream(stream, self.encoding, "utf-8")
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is not {self.encoding} text ({error}); {_ENCODING_CURE}"
                ) from None
            except OSError as error:
                raise InputError(
                    f"{self.path}: the {self.codec} data is cut off or damaged ({error})"
                ) from None

    @property
    def head(self) -> bytes:
        """The first whole lines."""
        with self.open() as stream:
            head = stream.read(HEAD_BYTES)
        return head if len(head) < HEAD_BYTES else head[: _after_last_break(head) or None]

    def line_at(self, offset: int) -> int:
        """The number of the line that holds this offset, found by reading up to it."""
        line, previous = 1, b""
        with self.open() as stream:
            while offset > 0 and (data := stream.read(min(offset, BLOCK_BYTES))):
                line += data.count(b"\n")
                if previous == b"\r" or b"\r" in data:
                    line += data.count(b"\r") - (previous + data).count(b"\r\n")
                offset, previous = offset - len(data), data[-1:]
        return int(line)

    def error(self, offset: int, cause: str, later_lines: int = 0) -> InputError:
        return InputError(f"{self.path}, line {self.line_at(offset) + later_lines}: {cause}")

    def last_record_end(self, data: bytes, quoted: bool = False) -> tuple[int, bool]:
        """The offset after the last whole record, or 0, and whether the data ends inside quotes.

        The data starts a line, which is inside quotes if `quoted`.
        """
        if self.row_ends is None or b'"' not in data:
            return 0 if quoted else _after_last_break(data), quoted
        # If the last lines read the same whether or not they start inside quotes, the rest need not be read.
        if tail := data.rfind(b"\n", 0, -1024) + 1:
            (ends, state), (other_ends, other_state) = (self.row_ends(data[tail:], s) for s in (False, True))
            if state == other_state and len(ends) and ends[-1] in other_ends:
                return tail + int(ends[-1]), state
        ends, state = self.row_ends(data, quoted)
        return int(ends.max(initial=0)), state

    def records(self, start: int, stop: int | None) -> Iterator[tuple[int, bytes]]:
        """Blocks of whole records, with their offsets; each ends in a line break."""
        with self.open() as stream:
            stream.seek(start) if self.seekable else stream.read(start)
            rest, quoted = b"", False
            while data := stream.read(min(BLOCK_BYTES, np.inf if stop is None else stop - start - len(rest))):
                data = rest + data
                cut, quoted = self.last_record_end(data)
                if cut:
                    yield start, data[:cut]
                start, rest = start + cut, data[cut:]
                if len(rest) > MAX_LINE_BYTES:
                    cause = "; is a closing quote missing?" if quoted else ""
                    raise self.error(start, f"a row may be at most {MAX_LINE_BYTES >> 20} MiB long{cause}")
        if quoted:
            raise self.error(start, "a quote opens here and never closes; --no-quotes keeps it as text")
        if rest:
            yield start, rest + b"\n"


def _after_last_break(data: bytes) -> int:
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


@dataclass
class Block:
    file: TextFile
    offset: int
    data: bytes
    number: int  # rises through the files, whichever process reads the block

    def require_utf8(self, cure: str = _ENCODING_CURE) -> None:
        try:
            self.data.isascii() or self.data.decode()
        except UnicodeDecodeError as error:
            raise self.file.error(self.offset + error.start, f"this is not UTF-8 text; {cure}") from None


def _line_start(file: TextFile, offset: int) -> int:
    """The first start of a line after `offset`."""
    with file.open() as stream:
        stream.seek(offset)
        while data := stream.read(1 << 16):
            data += stream.read(1)  # so that CR LF is not split
            if (found := re.search(rb"\r?\n|\r(?!$)", data)) or stream.tell() - offset > MAX_LINE_BYTES:
                if not found:
                    raise file.error(offset, f"a row may be at most {MAX_LINE_BYTES >> 20} MiB long")
                return stream.tell() - len(data) + found.end()
    return file.size


def _lines_between(file: TextFile, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines with their offsets, whatever the quotes say."""
    with file.open() as stream:
        while start < stop:
            end = min(stop, _line_start(file, start + BLOCK_BYTES))
            stream.seek(start)
            yield start, stream.read(end - start)
            start = end


def _end_of_quoted_record(file: TextFile, start: int) -> int:
    """The end of the record that has quotes open at the line `start`."""
    for offset, data in _lines_between(file, start, file.size):
        if file.row_ends and len(ends := file.row_ends(data, True)[0]):
            return offset + int(ends[0])
    return file.size


def _cuts(group: Group, files: Sequence[TextFile]) -> list[tuple[int, int]]:
    """The file and offset at which each process starts, and then the end: even shares of whole records."""
    sizes = np.array([file.size - (file.body if file.seekable else 0) for file in files])
    ends = np.cumsum(sizes)
    wanted = group.share(int(ends[-1])).start
    number = min(int(np.searchsorted(ends, wanted, "right")), len(files) - 1)
    file, into = files[number], wanted - int(ends[number] - sizes[number])
    with group.agreed():
        if not file.seekable or not into:
            cut = (number + int(2 * into > file.size), 0)
        else:
            cut = (number, _line_start(file, file.body + into - 1))
    cuts = [(0, 0), *group.allgather(cut)[1:], (len(files), 0)]
    if group.size == 1 or file.row_ends is None:
        return cuts

    # A line may start inside a quoted field. Each process follows its range from both states, and then
    # all can tell which one was true.
    (number, start), (last, stop) = cuts[group.process : group.process + 2]
    within = number == last and start > 0
    outcomes = [False, within]
    with group.agreed():
        for _, data in (
            _lines_between(files[last], start if within else files[last].body, stop) if stop else ()
        ):
            after = {state: files[last].last_record_end(data, state)[1] for state in set(outcomes)}
            outcomes = [after[state] for state in outcomes]
    quoted = False
    for outcome in group.allgather(outcomes)[: group.process]:
        quoted = outcome[quoted]
    with group.agreed():
        if quoted:
            start = _end_of_quoted_record(files[number], start)
    return [*group.allgather((number, start)), (len(files), 0)]


def _blocks(files: Sequence[TextFile], first: tuple[int, int], last: tuple[int, int]) -> Iterator[Block]:
    for number in range(first[0], last[0] + (last[1] > 0)):
        file = files[number]
        start = max(file.body, first[1] if number == first[0] else 0)
        for offset, data in file.records(start, last[1] if number == last[0] else None):
            yield Block(file, offset, data, (number << 44) + offset)


def in_rounds(items: Iterator[Any], parse: Callable[[Any], T], consume: Callable[[T], None]) -> None:
    """Consume `parse(item)` for each item in order, while other threads parse the items that follow."""
    if (count := threads.count()) == 1:
        for item in items:
            consume(parse(item))
        return

    def consume_and_fetch(results: list[T]) -> list[Any]:
        for result in results:
            consume(result)
        return list(islice(items, 3 * count))

    parsed: list[T] = []
    waiting = consume_and_fetch([])
    while waiting or parsed:
        jobs: list[Any] = [partial(consume_and_fetch, parsed), *(partial(parse, item) for item in waiting)]
        done = threads.each(lambda job: job(), jobs)
        waiting, parsed = done[0], done[1:]


def for_each_block(
    group: Group, files: Sequence[TextFile], parse: Callable[[Block], T], consume: Callable[[T], None]
) -> None:
    """Consume `parse(block)` for each of this process's blocks, in order. Every process makes this call.

    Each process reads its own stretch. But a file that is compressed or not in UTF-8 can only be read from
    its start, so if too few go round, process 0 reads them and deals out the blocks.
    Neither function may communicate.
    """
    if len(files) >= group.size or all(file.seekable for file in files):
        first, last = _cuts(group, files)[group.process : group.process + 2]
        with group.agreed():
            in_rounds(_blocks(files, first, last), parse, consume)
        return
    blocks = _blocks(files, (0, 0), (0 if group.process else len(files), 0))
    most = group.min(group.cores)
    while True:
        with group.agreed():
            hands = [list(islice(blocks, most)) for _ in range(group.size)]
        if not group.any(hands[0]):
            return
        hand = group.exchange_objects(hands)[0]
        with group.agreed():
            in_rounds(iter(hand), parse, consume)
