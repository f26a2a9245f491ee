"""The apostrophe that keeps a spreadsheet from running a label as a formula: put on, and taken off again."""

import string

import numpy as np
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray

_FORMULA = r"(?:\s*[=+@-]|[\t\r\n])"
_NEGATIVE_NUMBER = r"-\d+(\.\d+)?$"


def would_run(texts: ArrowArray) -> Array:
    return arrow.matches(texts, f"^{_FORMULA}") & ~arrow.matches(texts, f"^{_NEGATIVE_NUMBER}")


def guarded(texts: ArrowArray) -> ArrowArray:
    """A text that only looks guarded gets another apostrophe, so that `unguarded` gives every text back."""
    rows = np.flatnonzero(arrow.may_start_with(texts, "'=+@-" + string.whitespace))
    if not len(rows):
        return texts
    held = arrow.take(texts, rows)
    marked = pc.replace_substring_regex(held, f"^('*{_FORMULA})", r"'\1", max_replacements=1)
    is_number = pc.match_substring_regex(held, f"^{_NEGATIVE_NUMBER}")
    return arrow.replaced(texts, rows, pc.if_else(is_number, held, marked))


def unguarded(texts: ArrowArray, eligible: Array) -> ArrowArray:
    """Undo `guarded` in the eligible rows."""
    if not eligible.any() or b"'" not in arrow.joined(texts):
        return texts
    rows = np.flatnonzero(eligible & arrow.holds(texts, ord("'")))
    held = arrow.take(texts, rows)
    rows = rows[arrow.matches(held, f"^'+{_FORMULA}") & ~arrow.matches(held, f"^'{_NEGATIVE_NUMBER}")]
    if not len(rows):
        return texts
    return arrow.replaced(texts, rows, pc.utf8_slice_codeunits(arrow.take(texts, rows), 1))


def restored(text: str) -> str:
    return unguarded(arrow.from_texts([text]), np.ones(1, bool))[0].as_py()
