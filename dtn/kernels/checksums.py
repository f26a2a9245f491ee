"""The CRC-32 of many short texts, for each of which a call of zlib's would cost more than the work."""

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

_POLYNOMIAL = 0xEDB88320


@kernel
def _tables() -> Array:
    """Row k holds what each byte adds to a checksum when k more bytes follow it."""
    tables = np.empty((4, 256), np.int64)
    for byte in range(256):
        remainder = byte
        for row in range(4):
            for _ in range(8):
                remainder = (remainder >> 1) ^ (_POLYNOMIAL if remainder & 1 else 0)
            tables[row, byte] = remainder
    return tables


@kernel
def crc32_of_texts(data: Array, offsets: Array, out: Array) -> None:
    """For each `data[offsets[k] : offsets[k + 1]]`, four bytes at a time."""
    tables = _tables()
    for k in range(len(out)):
        text, crc = data[offsets[k] : offsets[k + 1]], 0xFFFFFFFF
        whole = len(text) // 4 * 4
        for at in range(0, whole, 4):
            word, crc = crc, 0
            for place in range(4):
                crc ^= tables[3 - place, ((word >> 8 * place) ^ text[np.uint64(at + place)]) & 255]
        for byte in text[whole:]:
            crc = (crc >> 8) ^ tables[0, (crc ^ byte) & 255]
        out[k] = crc ^ 0xFFFFFFFF
