"""The binary copy that is kept beside a checkpoint, so that text is parsed only once."""

import glob
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py

from dtn.errors import InputError
from dtn.io import sources
from dtn.io.formats import detection
from dtn.io.formats.native import write_tensor
from dtn.io.reading import read
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.storage.atomic import check_output, remove_leftovers
from dtn.storage.hdf5 import content_of, reading
from dtn.storage.records import plain


def copy_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(checkpoint.name + ".tensor")


def _stamps(paths: Sequence[Path]) -> list[Any] | None:
    """The size and the time of each data file and label file; None if the data are gone."""
    if not any(path.exists() or glob.glob(str(path)) for path in paths):
        return None
    files = sources.files(local(), paths)
    files += [file for folder in sorted({f.parent for f in files}) for file in sorted(folder.glob("*.map*"))]
    return [[str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns] for file in files]


class KeptCopy:
    """Every process makes every call."""

    def __init__(self, checkpoint: Path, paths: Sequence[Path], options: Mapping[str, Any], group: Group):
        self.checkpoint, self.path, self.group = checkpoint, copy_path(checkpoint), group
        self.paths, self.options = paths, options
        self._unsaved: tuple[Any, dict[str, Any]] | None = None

    def _is_a_copy(self) -> bool:
        """Whether the file at the copy's name is an earlier copy, or the remains of one."""
        if content_of(self.path) == "tensor":
            with suppress(InputError), reading(self.path, "tensor") as root:
                return "origin" in root
        try:
            h5py.File(self.path, "r", locking=False).close()
        except OSError:
            return self.checkpoint.exists() and (h5py.is_hdf5(self.path) or not self.path.stat().st_size)
        return False

    def _survey(self) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
        """Where the data come from, unless they are binary; and the copy's record, if it agrees."""
        if detection.recognises(self.paths[0]):
            return None, None
        if self.path.exists() and not self._is_a_copy():
            raise InputError(f"the checkpoint needs the name {self.path}, which another file has")
        names = [str(path.resolve()) for path in self.paths]
        origin = plain({"paths": names, "options": self.options, "stamps": _stamps(self.paths)})
        with suppress(InputError), reading(self.path, "tensor") as root:
            kept = root.record("origin")
            if all(value is None or kept[name] == value for name, value in origin.items()):
                return origin, kept
        return origin, None

    def tensor(self) -> Any:
        """From the copy, if the files and the options are those that it was made from."""
        group = self.group
        check_output(self.path, self.paths, group)
        remove_leftovers(self.path, group)
        with group.agreed():
            found = self._survey() if group.process == 0 else (None, None)
        origin, kept = group.broadcast(found)
        if kept is not None:
            try:
                x = read(self.path, comm=group)
            except InputError as error:
                group.say(f"{error}; reading the data again")
            else:
                group.say(f"read the tensor from its binary copy {self.path}")
                x.read_options = kept["read_options"]
                return x
        x = read(self.paths, **self.options, comm=group)
        if origin is not None:
            self._unsaved = x, {**origin, "read_options": x.read_options}
            # Other data must not replace the copy before the checkpoint has had the chance to refuse them.
            if not group.broadcast(self.checkpoint.exists()):
                self.keep()
        return x

    def keep(self) -> None:
        """Write the copy, if it is missing or out of date."""
        if self._unsaved is not None:
            (x, origin), self._unsaved, began = self._unsaved, None, time.perf_counter()
            write_tensor(x, self.path, origin)
            x.read_seconds += self.group.max(time.perf_counter() - began)
