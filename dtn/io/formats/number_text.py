"""Headers and lines of numbers in text files, for Matrix Market, the Toolbox and SPLATT's factors."""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.options import quoted
from dtn.io.text_files import TextFile

_COMMENT = re.compile(rb"(#|%|//)[^\r\n]*")
_LINE = re.compile(rb"[^\r\n]+")


class Cursor:
    """Reads a file from its start: lines of words, and numbers however they are spread over lines."""

    def __init__(self, file: TextFile) -> None:
        self.file, self.blocks = file, file.records(file.body, None)
        self.start, self.data, self.at = file.body, b"", 0  # the current block, and the place in it
        self.line_start = file.body

    @property
    def offset(self) -> int:
        return self.start + self.at

    def _more(self) -> bool:
        while self.at >= len(self.data):
            if (block := next(self.blocks, None)) is None:
                return False
            (self.start, self.data), self.at = block, 0
        return True

    def words(self) -> list[str]:
        """The next line that is no comment; empty at the end of the file."""
        while self._more():
            line = _LINE.search(self.data, self.at)
            self.at = line.end() if line else len(self.data)
            if line and (words := _COMMENT.sub(b"", line[0]).decode(errors="replace").split()):
                self.line_start = self.start + line.start()
                return words
        return []

    def step_back(self) -> None:
        """To the start of the line that `words` gave last."""
        self.at = max(0, self.line_start - self.start)

    def error(self, cause: str) -> InputError:
        return self.file.error(self.line_start, cause)

    def sizes(self, count: int, what: str) -> list[int]:
        words = self.words()
        if len(words) != count or not all(re.fullmatch("[0-9]{1,19}", word) for word in words):
            raise self.error(f"expected {what}, but found {quoted(' '.join(words))}")
        return [int(word) for word in words]

    def numbers(self, count: int, kept: range | None = None) -> Array:
        """Pass `count` numbers, which must end with a line, and give those at the places `kept`."""
        kept = range(count) if kept is None else kept
        found, passed = [np.empty(0)], 0
        for batch in self._batches(count):
            found.append(batch[max(0, kept.start - passed) : max(0, kept.stop - passed)].copy())
            passed += len(batch)
        if passed != count:
            raise self.error(f"expected {count} numbers up to here, but found {passed}")
        return np.concatenate(found)

    def _batches(self, count: int) -> Iterator[Array]:
        while count > 0 and self._more():
            rest = _COMMENT.sub(b"", self.data[self.at :]).split() if self.at == 0 else []
            if 0 < len(rest) <= count and (batch := _floats(rest)) is not None:
                self.at, self.line_start = len(self.data), self.start + len(self.data) - 1
            elif not (words := self.words()):
                return
            elif (batch := _floats(words)) is None:
                raise self.error(f"expected numbers, but found {quoted(' '.join(words))}")
            count -= len(batch)
            yield batch

    def require_end(self) -> None:
        if words := self.words():
            raise self.error(
                f"the file goes on with {quoted(' '.join(words))} after all that its header promises"
            )


def _floats(words: list[Any]) -> Array | None:
    try:
        return np.array(words, np.float64)
    except ValueError:
        return None


def rows_of(file: TextFile, offset: int, data: bytes, dtype: np.dtype, what: str) -> Array:
    """One record of `dtype` for each line of `data`, which starts at `offset` in the file."""

    def parsed(text: bytes) -> Array | None:
        text = _COMMENT.sub(b"", text).replace(b"\r", b"\n")
        try:
            return np.loadtxt(io.BytesIO(text), dtype, ndmin=1) if text.strip() else np.empty(0, dtype)
        except ValueError:
            return None

    if (rows := parsed(data)) is not None:
        return rows
    bad = next(line for line in _LINE.finditer(data) if parsed(line[0]) is None)
    raise file.error(
        offset + bad.start(), f"expected {what}, but found {quoted(bad[0].decode(errors='replace'))}"
    )


def offset_of_row(data: bytes, row: int) -> int:
    """Where the line starts that `rows_of` made into this row."""
    return [line.start() for line in _LINE.finditer(data) if _COMMENT.sub(b"", line[0]).strip()][row]
