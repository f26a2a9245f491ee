"""The one way that kernels are compiled and cached.

Of the processes that share a cache, one compiles a kernel while the others wait, and then load it.
Each kernel has its own lock, which is held only while it compiles, so no process waits for a message.
Loading a kernel takes no lock.
"""

import fcntl
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from dtn.kernels.stamps import source_stamp

PATIENCE = 90  # seconds after which a process stops waiting, and compiles for itself

_FAST_MATH = ("reassoc", "contract")
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_NUMBA_SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE")

seconds = 0.0  # spent so far in compiling kernels, waiting for them and loading them
on_first_compile: list[Callable[[], object]] = []  # each is called once, when a kernel is not in the cache


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stamp(function: Callable[..., Any]) -> str:
    """A hash of what goes into a kernel. Numba's own key adds the signature and the CPU."""
    settings = [str(getattr(numba.config, name)) for name in _NUMBA_SETTINGS]
    source = source_stamp(function.__module__, ignored=__name__)
    parts = (source, _FAST_MATH, _OPTIONS, settings, numba.__version__, np.__version__)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class _SharedCache(FunctionCache):
    saving = True

    def __init__(self, function: Callable[..., Any], stamp: str) -> None:
        super().__init__(function)
        # With the stamp in the files' names, a job that still runs older code cannot overwrite newer code.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{stamp}", stamp)

    def holds(self, signature: Any, codegen: Any) -> bool:
        """Numba writes the index before the code, so both are looked for."""
        name = self._cache_file._load_index().get(self._index_key(signature, codegen))
        return name is not None and os.path.exists(self._cache_file._data_path(name))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, and SciPy, though finished code needs neither."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def _wait(self, lock: int, signature: Any, codegen: Any) -> bool:
        """Until the kernel is in the cache, or it is this process's turn. False if neither came about."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            if _try_lock(lock, fcntl.LOCK_SH) and self.holds(signature, codegen):
                return True
            fcntl.flock(lock, fcntl.LOCK_UN)
            while on_first_compile:
                on_first_compile.pop()()
            if _try_lock(lock, fcntl.LOCK_EX):
                return True
            time.sleep(0.05)
        return False

    @contextmanager
    def turn(self, signature: Any, codegen: Any) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):  # some file systems have no locks
                lock = stack.enter_context(
                    open(Path(self.cache_path, f"{self._impl.filename_base}.lock"), "a+")
                )
                self.saving = self._wait(lock.fileno(), signature, codegen)
            yield

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self.saving:
            try:
                super().save_overload(signature, compiled)
            except OSError:  # a full disk must not end the run, nor leave an index of code that is not there
                with suppress(OSError):
                    os.unlink(self._cache_file._index_path)


def _private_folder() -> str:
    """A cached kernel is code, so nobody else may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"dtn-kernels-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise PermissionError(folder)
    return str(folder)


def _cache_for(function: Callable[..., Any], stamp: str) -> _SharedCache | None:
    with suppress(RuntimeError):  # Numba found the installation and the home folder read-only
        return _SharedCache(function, stamp)
    chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    try:
        numba.config.CACHE_DIR = _private_folder()  # type: ignore[attr-defined]
        return _SharedCache(function, stamp)
    except (OSError, RuntimeError):
        return None
    finally:
        numba.config.CACHE_DIR = chosen  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and keep the machine code for later runs.

    Sums may be reordered and fused; NaN and infinity keep their meaning.
    """
    compiled: Any = numba.njit(function, fastmath=set(_FAST_MATH), **_OPTIONS)
    if compiled is function:  # NUMBA_DISABLE_JIT
        return function
    compile_now, stamp = compiled.compile, _stamp(function)  # now, before the source can change on disk
    opened = cache(lambda: _cache_for(function, stamp))

    def compile_in_turn(signature: Any) -> Any:
        global seconds
        with global_compiler_lock, ExitStack() as stack:
            began = time.perf_counter() - seconds  # so a kernel that calls another counts it once
            if shared := opened():
                compiled._cache, codegen = shared, compiled.targetctx.codegen()
                if not shared.holds(signature, codegen):
                    stack.enter_context(shared.turn(signature, codegen))
            entry = compile_now(signature)
            seconds = time.perf_counter() - began
            return entry

    compiled.compile = compile_in_turn
    # This hook imports every installed extension of Numba. No kernel takes their types.
    compiled._compilation_chain_init_hook = lambda: None
    return compiled
