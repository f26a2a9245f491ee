"""Reading and writing tensors, tables and other tools' models: a module for each format."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`read` loads on first use, so that a module that only writes does not wait for it."""
    if name != "read":
        raise AttributeError(f"module 'dtn.io' has no attribute {name!r}")
    from dtn.io.reading import read

    return read
