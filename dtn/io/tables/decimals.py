"""Numbers as spreadsheets write them: with a decimal point or comma, and thousands set apart."""

import numpy as np
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import quoted

_SPACES = "'\u2019 \u00a0\u202f"  # that only ever set thousands apart


def _pattern(mark: str) -> str:
    between = _SPACES + ("." if mark == "," else ",")
    return rf"^[+-]?(([1-9]\d{{0,2}}([{between}]\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"


def _tidy(texts: ArrowArray) -> ArrowArray:
    return pc.replace_substring(pc.utf8_trim_whitespace(texts), "\u2212", "-")


def decimal_mark(sample: ArrowArray, delimiter: str | None) -> str | None:
    """The mark that a column's first values show. None if a value such as 1,234 would be a guess."""
    texts = _tidy(arrow.without_nulls(arrow.to_texts(pc.unique(sample))))
    point, comma = (arrow.matches(texts, _pattern(mark)) for mark in ".,")
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    if only_point != only_comma:
        return "." if only_point else ","
    only_commas = arrow.matches(texts, ",").any() and not arrow.matches(texts, r"\.").any()
    return "," if delimiter == ";" and only_commas and not only_point else None


def read_numbers(texts: ArrowArray, mark: str | None, delimiter: str | None) -> tuple[Array, Array]:
    """The number in each text, and whether it has none. `mark` settles those that read two ways."""
    if mark == "." or (mark is None and delimiter != ";"):
        numbers, bad = arrow.to_floats(texts)
        if not bad.any():
            return numbers, bad
    encoded = pc.dictionary_encode(texts)
    texts = _tidy(encoded.dictionary)
    point, comma = (arrow.matches(texts, _pattern(each)) for each in ".,")
    as_point, _ = arrow.to_floats(pc.replace_substring_regex(texts, f"[{_SPACES},]", ""))
    as_comma, _ = arrow.to_floats(
        pc.replace_substring(pc.replace_substring_regex(texts, f"[{_SPACES}.]", ""), ",", ".")
    )
    bad = ~(point | comma) & arrow.to_floats(texts)[1]
    if mark is None:
        plain_point = (delimiter != ";") & ~arrow.matches(texts, ",")
        bad |= point & comma & (as_point != as_comma) & ~plain_point
    numbers = np.where(comma & (~point | (mark == ",")), as_comma, as_point)
    codes = arrow.to_numpy(encoded.indices)
    return numbers[codes], bad[codes]


def complaint(text: str) -> str:
    """Why `text` gave no number."""
    if not read_numbers(arrow.from_texts([text]), ".", None)[1][0]:
        return f"the value {quoted(text)} reads two ways; give --decimal . or --decimal ,"
    if not text.strip():
        return "the value is empty; --na '' would take it as missing"
    return f"the value {quoted(text)} is not a number"
