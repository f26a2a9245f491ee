"""A hash of the source that goes into a module's kernels.

Numba stamps a cached kernel with its own file only, and so misses a change in a helper or a constant
that the file imports.
"""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

# A pattern, not `ast`, because parsing every source again would slow each start.
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _source(module: str) -> str:
    return Path(str(sys.modules[module].__file__)).read_text("utf-8")


def _imported(module: str) -> set[str]:
    """The modules of its own package that this one imports at its top level."""
    names: set[str] = set()
    for origin, listed in _IMPORT.findall(_source(module)):
        words = re.findall(r"[\w.]+", listed)
        names.update([origin, *(f"{origin}.{word}" for word in words)] if origin else words)
    package = module.partition(".")[0]
    return {name for name in names if name.startswith(f"{package}.") and name in sys.modules}


@cache
def source_stamp(module: str, ignored: str) -> str:
    """The hash of a module and of all that it imports, directly or not, apart from one `ignored` module."""
    found, waiting = {module}, [module]
    while waiting:
        new = _imported(waiting.pop()) - found - {ignored}
        found |= new
        waiting += new
    return hashlib.sha256("\0".join(map(_source, sorted(found))).encode()).hexdigest()
