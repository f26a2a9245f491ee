"""Writing a file so that a failure or a kill leaves the earlier one whole."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.parallel.launch import local

PathLike = str | os.PathLike[str]


def _create_beside(path: PathLike) -> tuple[Path, Path]:
    """The file that `path` leads to, and a new empty file in the same folder."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:48]}.{os.urandom(4).hex()}.part")
    try:
        if target.exists() and not target.is_file():
            raise InputError(
                f"cannot write {path}: it is {'a folder' if target.is_dir() else 'no plain file'}"
            )
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        temporary.touch(exist_ok=False)
    except FileNotFoundError:
        raise InputError(f"cannot write {path}: there is no folder {target.parent}") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return target, temporary


def remove_leftovers(path: Path, group: Group) -> None:
    """Remove the temporary files that a killed job left of a file that only this job writes.

    A long name is cut short in them, and so matches none.
    """
    if group.process == 0:
        target = path.resolve()
        for leftover in target.parent.glob(f".{glob.escape(target.name)}.????????.part"):
            with suppress(OSError):
                leftover.unlink()


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), group: Group | None = None) -> None:
    """Refuse an output that cannot be written, or is one of the inputs. Every process makes this call."""
    group = group or local()
    with group.agreed():
        if group.process == 0:
            for source in inputs:
                if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
                    raise InputError(f"the output {path} is also an input; choose another name")
            _create_beside(path)[1].unlink()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file to write, which becomes `path` if the block succeeds. Not collective."""
    target, temporary = _create_beside(path)
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)  # a private file stays private
        yield temporary
        _flush(temporary)
        os.replace(temporary, target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(error.errno, f"could not write {path}: {reason}") from None
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # not every file system can flush a folder
        _flush(target.parent)


@contextmanager
def opened_to_replace(path: PathLike) -> Iterator[BinaryIO]:
    """`replacing`, with the file open for writing."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        yield file


@contextmanager
def on_first_process(group: Group) -> Iterator[ExitStack]:
    """A stack for the files that process 0 opens. An error in closing them is raised everywhere.

    Every process makes this call, and the block must raise on all of them or on none.
    """
    with group.agreed(), ExitStack() as stack:
        yield stack
