"""Signals that ask a run to stop at its next safe point."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dtn.parallel.launch import launched_first

STOPPING = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)

_received: list[int] = []
_may_defer = True


def _note(number: int, _: object) -> None:
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt
    _received.append(number)
    if number == signal.SIGINT and launched_first():
        with suppress(OSError):  # not print, which the signal may have interrupted
            os.write(2, b"\nstopping after this sweep; press Ctrl-C again to quit without saving\n")


def received() -> bool:
    """Whether this process has been asked to stop."""
    return bool(_received)


def exit_status() -> int:
    """The shell's status for a program that the first signal ended; 0 if none has come."""
    return 128 + _received[0] if _received else 0


@contextmanager
def deferred() -> Iterator[None]:
    """Note the stopping signals, instead of ending. A second Ctrl-C interrupts. Blocks may nest."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not _may_defer or not in_main_thread or signal.getsignal(STOPPING[0]) is _note:
        yield
        return
    earlier = {number: signal.signal(number, _note) for number in STOPPING}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _received.clear()


@contextmanager
def never_deferred() -> Iterator[None]:
    """For work made of several fits: a signal ends it as it would any program, and not just one fit."""
    global _may_defer
    before, _may_defer = _may_defer, False
    try:
        yield
    finally:
        _may_defer = before
