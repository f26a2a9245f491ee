"""From what the user passed to a list of files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import product, takewhile
from pathlib import Path
from typing import Any

from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.storage.atomic import PathLike

_DATA_NAME = re.compile(r".*\.(csv|tsv|tab|parquet|pq|tns)(\.gz|\.bz2|\.zst)?", re.IGNORECASE)
_LABEL_NAME = re.compile(r".*\.map(\.gz|\.bz2|\.zst)?")
_TABLE_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}


def is_frame(source: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow table, or a dict of columns."""
    if isinstance(source, dict) or hasattr(source, "collect_schema"):
        return True
    return hasattr(source, "columns") and (hasattr(source, "iloc") or hasattr(source, "schema"))


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        magic = file.read(4)
        if magic != b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
            return path.suffix.lower() in (".parquet", ".pq")
        file.seek(-4, os.SEEK_END)
        return file.read() == magic


def is_zarr(path: PathLike) -> bool:
    return any(os.path.isfile(Path(path, name)) for name in ("zarr.json", ".zgroup", ".zarray"))


def as_paths(source: Any) -> list[Path]:
    try:
        paths = [Path(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    except TypeError:
        raise InputError(f"dtn.read takes paths or a table, not {type(source).__name__}") from None
    if not paths:
        raise InputError("no file was given")
    return paths


def _in_natural_order(paths: list[Path]) -> list[Path]:
    """Part 2 comes before part 10."""
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(30), str(path)))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The files at any depth. Links are followed, but nothing that two names lead to comes twice."""
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if path.name in _TABLE_LOGS:
            raise InputError(_versioned(folder, path.name))
        if path.name.startswith((".", "_")) or _LABEL_NAME.fullmatch(path.name) or path.resolve() in seen:
            continue
        seen.add(path.resolve())
        if path.is_dir():
            yield from _walk(path, seen)
        elif path.name.endswith(".metadata.json") and folder.name == "metadata":
            raise InputError(_versioned(folder.parent, folder.name))
        elif path.is_file():
            yield path
        elif not path.exists():
            raise InputError(f"{path} is a link to {path.readlink()}, which does not exist")


def _versioned(folder: Path, log: str) -> str:
    return (
        f"{folder} is {_TABLE_LOGS.get(log, 'an Iceberg')} table, whose folder also keeps files that were "
        "removed from it; load it with its own library, and pass the table to dtn.read or save it as Parquet"
    )


def _in_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The data files, and the others."""
    for above, log in product(folder.resolve().parents, _TABLE_LOGS):
        if os.path.isdir(above / log):
            raise InputError(_versioned(above, log))
    found = list(_walk(folder, {folder.resolve()}))
    data = [path for path in found if _DATA_NAME.fullmatch(path.name)] or found
    return _in_natural_order(data), sorted(set(found) - set(data))


def split_name(path: PathLike) -> tuple[Path, str | None]:
    """The file and the array of `FILE:NAME`. An existing path is never split."""
    file, _, name = os.fspath(path).rpartition(":")
    is_split = bool(file) and not os.path.exists(path) and (os.path.isfile(file) or is_zarr(file))
    return (Path(file), name) if is_split else (Path(path), None)


def inputs(paths: Iterable[Path]) -> Iterator[Path]:
    """Every file that reading these would open, which no output may replace. Not collective."""
    for path in paths:
        for match in [split_name(path)[0], *map(Path, () if path.exists() else glob.iglob(str(path)))]:
            yield from _in_folder(match)[0] if match.is_dir() and not is_zarr(match) else [match]


def _expanded(group: Group, path: Path) -> list[Path]:
    if path.is_dir():
        data, others = _in_folder(path)
        if not data:
            raise InputError(f"the folder {path} holds no data files")
        if others:
            group.say(f"passed over {len(others)} of the files in {path}, such as {others[0].name}")
        return data
    if path.is_file():
        return [path]
    if path.exists():
        raise InputError(f"{path} is a pipe or a device; processes need a file that each can open")
    if found := [Path(name) for name in glob.glob(str(path))]:
        return [file for match in _in_natural_order(found) for file in _expanded(group, match)]
    raise InputError(f"{path} does not exist")


class Files(list[Path]):
    """Data files, with the folders that the user named to get them."""

    roots: set[Path]

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """The folders between the one that was named and the file."""
        root = next((folder for folder in reversed(file.parents) if folder in self.roots), file.parent)
        return file.parent.relative_to(root).parts


def _root(path: Path) -> Path:
    """The part of a pattern before its first wildcard."""
    return path if path.exists() else Path(*takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))


def files(group: Group, source: Any) -> Files:
    """The files of paths, folders and patterns, all of one kind. Every process makes this call."""
    found = Files()
    with group.agreed():
        if group.process == 0:
            found += [file for path in as_paths(source) for file in _expanded(group, path)]
            found.roots = set(map(_root, as_paths(source)))
            if len(kinds := {is_parquet(path): path for path in found}) > 1:
                raise InputError(f"{kinds[True]} is a Parquet file and {kinds[False]} is not; read one kind")
    return group.broadcast(found)
