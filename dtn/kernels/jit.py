"""The one way that kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and keep the machine code for later runs.

    Sums may be reordered and fused; NaN and infinity keep their meaning.
    """
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
