"""Coordinate text: a line of indices and a value for each nonzero.

FROSTT files have no header; MLIR's has `order nnz` and the sizes; the Tensor Toolbox's and GenTen's
has `sptensor`, the order, the sizes and nnz.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats.label_files import labelled
from dtn.io.options import Options, quoted, report_left_out
from dtn.io.text_files import HEAD_BYTES, Block, TextFile, for_each_block
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import MAX_ORDER, plain_axes
from dtn.tensors.entries import Entries
from dtn.tensors.sparse import SparseTensor
from dtn.tensors.texts import Texts

_MAX_INDEX = 2**63 - 2
_BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
_STATED_SHAPE = re.compile(rb"# dtn shape((?: [0-9]{1,19})+)")  # which keeps empty slices at the end
_LINE = re.compile(rb"[^\r\n]+")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    order: int
    shape: tuple[int, ...] | None = None
    nnz: int | None = None
    base: int | None = None


def _words(line: bytes) -> list[str]:
    return [word.decode(errors="replace") for word in re.split(rb"#|//|%", line, maxsplit=1)[0].split()]


def _lines(file: TextFile) -> Iterator[tuple[re.Match[bytes], list[str]]]:
    """The first lines that are not blank or comments."""
    return ((line, words) for line in _LINE.finditer(file.head, file.body) if (words := _words(line[0])))


def recognises(file: TextFile, hinted: bool) -> bool:
    """If the name has `hinted` at it, a fault in the first line is reported as one of coordinate text."""
    _, words = next(_lines(file), (None, ["sptensor"]))
    if hinted and not any(re.search("[,;]", word) for word in words[:-1] or words):
        return True
    return words[0].lower() == "sptensor" or (len(words) > 1 and all(map(_NUMBER.fullmatch, words)))


def _header(file: TextFile) -> Header | None:
    """Read the header, and move `file.body` past it. None if the file holds nothing."""
    lines = _lines(file)
    first, words = next(lines, (None, []))
    stated = _STATED_SHAPE.match(file.head, file.body)
    if first is None and stated is None:
        if file.seekable and file.size > HEAD_BYTES:
            raise InputError(f"{file.path} has no entry or header in its first {HEAD_BYTES >> 20} MiB")
        return None

    def numbers(count: int, what: str) -> list[int]:
        line, words = next(lines, (None, []))
        if line is None or len(words) != count or not all(re.fullmatch("[0-9]{1,19}", w) for w in words):
            raise file.error(line.start() if line else file.body, f"the header should give {what} here")
        file.body = line.end()
        return [int(word) for word in words]

    start = first.start() if first else file.body
    if stated:
        shape = tuple(map(int, stated[1].split()))
        header = Header(len(shape), shape, base=1)
    elif words[0].lower() == "sptensor":
        if words[1:] and words[1] not in _BASES:
            raise file.error(start, f"{quoted(words[1])} is not one of {', '.join(_BASES)}")
        (order,) = numbers(1, "the number of modes")
        shape = tuple(numbers(order, f"{order} sizes"))
        header = Header(order, shape, numbers(1, "the number of nonzeros")[0], _BASES.get(words[-1]))
    elif re.fullmatch("[0-9]{1,2} [0-9]{1,19}", " ".join(words)):
        order, nnz = map(int, words)
        header = Header(order, tuple(numbers(order, f"{order} sizes, as the line before says,")), nnz)
    else:
        header = Header(len(words) - 1)
    if not 2 <= header.order <= MAX_ORDER:
        raise file.error(start, f"a tensor must have 2 to {MAX_ORDER} modes, not {header.order}")
    if header.shape and not all(0 < size <= _MAX_INDEX for size in header.shape):
        raise file.error(start, f"sizes must be from 1 to 2^63 - 2, not {header.shape}")
    return header


def _common_header(group: Group, files: Sequence[TextFile], options: Options) -> Header:
    """What the headers and the options say together."""
    found = [(file, header) for file in files if (header := _header(file))]
    if not found and not options.shape:
        raise InputError(f"{files[0].path} holds no entries")
    common = found[0][1] if found else Header(len(options.shape or ()))
    for file, header in found:
        if replace(header, nnz=None) != replace(common, nnz=None):
            raise InputError(f"{file.path} and {found[0][0].path} differ in their modes or their headers")
    if options.shape and len(options.shape) != common.order:
        raise InputError(
            f"the shape {options.shape} does not fit the {common.order} modes of {files[0].path}"
        )
    if common.base is not None and options.index_base not in (None, common.base):
        raise InputError(f"the header of {files[0].path} says that indices start at {common.base}")
    nnz = None if common.nnz is None else sum(header.nnz or 0 for _, header in found)
    if nnz:
        needed = nnz * (4 * common.order + 8) / group.size
        memory.require(group, needed, f"{files[0].path}, whose header promises {nnz:,} nonzeros,")
    base = options.index_base if common.base is None else common.base
    return Header(common.order, options.shape or common.shape, nnz, base)


def _entry(words: list[str], header: Header) -> tuple[list[int], float]:
    """One line by the full rules, which the kernel leaves to us. ValueError gives the cause."""
    if len(words) != header.order + 1:
        raise ValueError(f"expected {header.order} indices and a value, but found {len(words)} fields")
    indices = []
    for mode, (word, highest) in enumerate(zip(words, _highest(header), strict=False), 1):
        # Programs that write everything as floats give indices like 3.0e+00.
        if not re.fullmatch(r"[+-]?[0-9]{1,30}(\.[0-9]{0,30})?([eE][+-]?0*[0-9]{1,2})?", word):
            raise ValueError(f"the index {quoted(word)} is not a whole number")
        if (index := int(Decimal(word))) != Decimal(word):
            raise ValueError(f"the index {quoted(word)} is not a whole number")
        if index < (header.base or 0):
            raise ValueError(f"the index {index} is below {header.base or 0}, where indices start")
        if index > highest:
            limit = f"the shape {header.shape}" if header.shape else "the range up to 2^63 - 2"
            note = ", as indices start at 0" if header.base == 0 else ""
            raise ValueError(f"the index {index} of mode {mode} is outside {limit}{note}")
        indices.append(index)
    if not _NUMBER.fullmatch(words[-1]):
        raise ValueError(f"the value {quoted(words[-1])} is not a number")
    return indices, float(words[-1])


def _highest(header: Header) -> list[int]:
    return (
        [size - (header.base == 0) for size in header.shape] if header.shape else [_MAX_INDEX] * header.order
    )


def _parse(block: Block, header: Header, skip_bad_rows: bool) -> tuple[list[Array], Array, int]:
    """The indices as the file has them, the values, and the number of bad lines left out."""
    from dtn.kernels.text import parse_entries

    data, text = block.data, np.frombuffer(block.data, np.uint8)
    most = np.count_nonzero(text <= ord("\r")) + 1  # no fewer than the lines
    indices, values = np.empty((most, header.order), np.uint64), np.empty(most)
    spill, (spilled, odd) = np.empty(len(data), np.uint8), np.empty((2, most, 2), np.int64)
    bounds = np.uint64(header.base or 0), np.array(_highest(header), np.uint64)
    rows, spills, odds = parse_entries(text, *bounds, indices, values, spill, spilled, odd)
    odd = odd[:odds]
    if spills:
        from dtn.io import arrow

        texts = Texts.within(spill, np.append(0, spilled[:spills, 1])).to_arrow()
        values[spilled[:spills, 0]], bad = arrow.to_floats(texts)
        if bad.any():  # rare, so go through every line to find them
            starts = [line.start() for line in _LINE.finditer(data) if line[0].lstrip(b" \t")[:1] not in b"#"]
            odd = np.column_stack([np.arange(rows), starts])[np.union1d(odd[:, 0], spilled[:spills, 0][bad])]

    dropped, skipped = [], 0
    for row, start in odd.tolist():
        line = _LINE.match(data, start)
        try:
            if line and (words := _words(line[0])):
                indices[row], values[row] = _entry(words, header)
                continue
        except ValueError as cause:
            if not skip_bad_rows:
                raise block.file.error(block.offset + start, str(cause)) from None
            skipped += 1
        dropped.append(row)
    kept = np.delete(np.arange(rows), dropped) if dropped else slice(rows)
    indices = indices[kept]
    narrow = indices.astype(np.uint32 if indices.max(initial=0) < 2**32 else np.int64, order="F")
    return list(narrow.T), values[kept], skipped


def _gather(group: Group, files: Sequence[TextFile], header: Header, options: Options) -> tuple[Entries, int]:
    entries, skipped = Entries(header.order, options.repeats), 0
    share = sum(file.size for file in files) / group.size

    def consume(parsed: tuple[int, int, list[Array], Array, int]) -> None:
        nonlocal skipped
        number, length, columns, values, bad = parsed
        if not entries.count:
            entries.reserve(int(min(1.1 * len(values) * share / length, memory.allowance(group) / 16)))
        entries.add(columns, values, number)
        entries.combine_if_due()
        skipped += bad

    for_each_block(
        group, files, lambda b: (b.number, len(b.data), *_parse(b, header, options.skip_bad_rows)), consume
    )
    entries.trim()
    return entries, skipped


def read_coordinates(group: Group, files: Sequence[TextFile], options: Options) -> SparseTensor:
    """Every process makes this call."""
    options.allow_only({"modes", "repeats", "skip_bad_rows", "index_base", "shape"}, "coordinate text")
    with group.agreed():
        header = _common_header(group, files, options)
    entries, skipped = _gather(group, files, header, options)
    highest = group.max(np.array([column.max(initial=0) for column in entries.columns], np.int64))
    base = header.base
    if base is None:
        base = 0 if group.any(entries.count and min(column.min() for column in entries.columns) == 0) else 1
        if base == 0 and header.shape and (highest >= header.shape).any():
            # Only now is it known that some lines are out of bounds.
            entries, skipped = _gather(group, files, replace(header, base=0), options)
        if base == 0:
            group.say(f"{files[0].path} holds an index 0, so all its indices are taken to start at 0")
    report_left_out(group, Counter({"that could not be read": skipped}))
    lines = group.sum(entries.added + skipped)
    if header.nnz is not None and not lines - group.sum(skipped) <= header.nnz <= lines:
        raise InputError(
            f"{files[0].path}: the header promises {header.nnz:,} nonzeros, but {lines:,} follow"
        )
    if not header.shape and not group.any(entries.count):
        raise InputError(f"{files[0].path} holds no entries")
    for column in entries.columns if base else ():
        column -= 1
    numbered = plain_axes(header.shape or (highest + 1 - base).tolist(), base)
    axes = labelled(group, files[0].path, numbered, may_grow=not header.shape)
    return SparseTensor.from_stream(entries, axes, group)
