"""Numbers as spreadsheets write them: with a decimal point or comma, and thousands set apart."""

import shlex

import numpy as np
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import MISSING_WORDS, quoted

_SPACES = "'\u2019 \u00a0\u202f"  # that only ever set thousands apart
_TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # a decimal fraction, or a thousand times as much
_PROVES_A_POINT = r"^[+-]?(0\.\d+|\d*\.(\d\d?|\d{4,}))$"
# A spreadsheet that writes decimal commas chooses none of these delimiters. None is a table with types.
_GO_WITH_A_POINT = (",", " ", None)


def _pattern(mark: str) -> str:
    between = _SPACES + ("." if mark == "," else ",")
    return rf"^[+-]?(([1-9]\d{{0,2}}([{between}]\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"


def _tidy(texts: ArrowArray) -> ArrowArray:
    return pc.replace_substring(pc.utf8_trim_whitespace(texts), "\u2212", "-")


def reads_two_ways(texts: ArrowArray) -> Array:
    return arrow.matches(_tidy(texts), _TWO_WAYS)


def is_plain(texts: ArrowArray) -> bool:
    """Whether it is quickly seen that these values have no decimal comma, and no point between thousands."""
    whole = arrow.joined(texts)
    return b"," not in whole and (
        b"." not in whole or bool(arrow.matches(texts[:256], _PROVES_A_POINT).any())
    )


def decimal_mark(texts: ArrowArray, delimiter: str | None) -> str | None:
    """The mark that these values of a column prove. None if a value such as 1,234 would be a guess."""
    whole = arrow.joined(texts)
    texts = _tidy(pc.unique(texts))
    point, comma = (arrow.matches(texts, _pattern(mark)) for mark in ".,")
    proves_point, proves_comma = (point & ~comma).any(), (comma & ~point).any()
    if not proves_comma and b"." in whole and b"," not in whole and delimiter in _GO_WITH_A_POINT:
        return "."
    if proves_point == proves_comma:
        return None
    # Between commas, 1.250 beside "1,5" may have been typed by someone else, unless 1.234,5 shows the style.
    shows_thousands = (comma & ~point & arrow.matches(texts, r"\.")).any()
    if proves_comma and delimiter == "," and b"." in whole and not shows_thousands:
        return None
    return "." if proves_point else ","


def read_numbers(texts: ArrowArray, mark: str | None) -> tuple[Array, Array]:
    """The number in each text, and whether it has none. `mark` settles those that read two ways."""
    if mark == ".":
        numbers, bad = arrow.to_floats(texts)
        if not bad.any():
            return numbers, bad
    distinct, codes = arrow.distinct(texts)
    texts = _tidy(distinct)
    point, comma = (arrow.matches(texts, _pattern(each)) for each in ".,")
    as_point, _ = arrow.to_floats(pc.replace_substring_regex(texts, f"[{_SPACES},]", ""))
    as_comma, _ = arrow.to_floats(
        pc.replace_substring(pc.replace_substring_regex(texts, f"[{_SPACES}.]", ""), ",", ".")
    )
    bad = ~(point | comma) & arrow.to_floats(texts)[1]
    if mark is None:
        bad |= reads_two_ways(texts)
    numbers = np.where(comma & (~point | (mark == ",")), as_comma, as_point)
    return numbers[codes], bad[codes]


def complaint(text: str) -> str:
    """Why `text` gave no number."""
    if reads_two_ways(arrow.from_texts([text]))[0]:
        return f"the value {quoted(text)} reads two ways; give --decimal . or --decimal ,"
    if not text.strip():
        return "the value is empty; --na '' would take it as missing"
    cure = (
        f"; --na {shlex.quote(text.strip())} would take it as missing"
        if text.strip() in MISSING_WORDS
        else ""
    )
    return f"the value {quoted(text)} is not a number{cure}"
