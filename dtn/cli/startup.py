"""Starting quickly."""

import gc
from importlib import import_module
from types import ModuleType


def imported(module: str) -> ModuleType:
    """An import makes many objects and no garbage, so the collector is kept away from them for good."""
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()
