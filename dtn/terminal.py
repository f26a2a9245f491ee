"""Text from users' files, made safe to show: control characters in it could steer a terminal."""

import io
import logging
import re
from typing import IO, Any

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
_FIRST_BYTES = bytes([*range(9), *range(11, 32), 0x7F, 0xC2])  # of those characters, in UTF-8


def inert(text: str) -> str:
    """The text with control characters spelled out. Tabs and line ends stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def _make_inert(record: logging.LogRecord) -> bool:
    record.msg, record.args = inert(record.getMessage()), ()
    return True


logging.getLogger("dtn").addFilter(_make_inert)


class InertStream(io.BufferedIOBase):
    """Passes UTF-8 on to a binary stream, made `inert`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        raw = bytes(data)
        if len(raw.translate(None, _FIRST_BYTES)) < len(raw):
            raw = inert(raw.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        self._stream.write(raw)
        return len(data)

    def writable(self) -> bool:
        return True

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()
