"""Reading and writing tensors, tables and other tools' models: a module for each format."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`read` and `is_table` load on first use, so that a module that only writes does not wait for them."""
    if name not in ("read", "is_table"):
        raise AttributeError(f"module 'dtn.io' has no attribute {name!r}")
    from dtn.io import reading

    return getattr(reading, name)
