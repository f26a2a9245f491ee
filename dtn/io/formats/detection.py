"""Telling binary and dense tensor files apart by their first bytes, and reading them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from dtn.errors import InputError
from dtn.io.formats import splatt
from dtn.io.formats.label_files import labelled
from dtn.io.sources import is_zarr, split_name
from dtn.io.text_files import TextFile
from dtn.parallel.group import Group
from dtn.storage.atomic import PathLike
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

# Each format is a module of this package, whose `read(path, name, group)` gives one process's part.
_SIGNATURES = {
    "npy": (b"\x93NUMPY",),
    "npz": (b"PK\x03\x04",),
    "hdf5": (b"\x89HDF\r\n\x1a\n",),
    "netcdf": (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "matlab": (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"),
    "splatt": splatt.SIGNATURES,
}
# A file with one of these names and no signature is damaged, and must not be taken for a table.
_SUFFIXES = {".npy": "npy", ".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".nc": "netcdf", ".bin": "splatt"}
_GAP = rb"(?:\s|(?://|#|%)[^\r\n]*+)*+"
_FIRST_WORD = re.compile(rb"\s*+(%%%%MatrixMarket)|%s(\w++)[ \t]*+[\r\n]%s\d" % (_GAP, _GAP), re.IGNORECASE)
_CONTAINERS = ("npz", "hdf5", "matlab", "netcdf", "zarr")


def format_of(path: Path) -> str | None:
    if not path.is_file():
        return "zarr" if is_zarr(path) else None
    with path.open("rb") as file:
        head = file.read(32)
    for module, signatures in _SIGNATURES.items():
        if head.startswith(signatures) and (module != "npz" or path.suffix.lower() not in (".xlsx", ".ods")):
            return module
    return _SUFFIXES.get(path.suffix.lower()) or _text_format(path)


def _text_format(path: Path) -> str | None:
    if (first := first_word(path)) in ("tensor", "ktensor", "matrix", "facmatrix"):
        return "toolbox"
    return "matrix_market" if first == "%%matrixmarket" else None


def first_word(path: Path) -> str | None:
    """A banner, or a word that stands alone above a number, as in the Toolbox's text; in lower case."""
    file = TextFile(path)
    found = _FIRST_WORD.match(file.head[file.body : file.body + (1 << 16)])
    return (found[1] or found[2]).decode().lower() if found else None


def recognises(path: PathLike) -> bool:
    """Whether `read_file` is the reader of this path, and not that of coordinate text or of tables."""
    try:
        return format_of(split_name(path)[0]) is not None
    except (OSError, InputError):  # the reader that is tried next reports it
        return False


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Report whatever goes wrong in parsing a file as bad input, with the file's name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except MemoryError as error:
        raise InputError(f"{path} asks for more memory than there is: {error}") from None
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # zipfile, zlib, NumPy, SciPy and h5py share no narrower class
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error) or "it ends early"
        raise InputError(f"{path} is damaged or cut off: {reason}") from error


def read_file(path: PathLike, group: Group, repeats: str | None = None) -> SparseTensor | DenseTensor:
    """The tensor in a file that `recognises` accepts. Every process makes this call."""
    path, name = split_name(path)
    with group.agreed(), blaming(path):
        module = format_of(path)
        if name is not None and module not in _CONTAINERS:
            raise InputError(f"it holds one array, so leave out ':{name}'")
        if module == "hdf5" and import_module("dtn.storage.hdf5").content_of(path):
            module = "native"
        part = import_module(f"dtn.io.formats.{module}").read(path, name, group)
    x = part.tensor(group, repeats)
    if module != "native":
        x.axes = tuple(labelled(group, path, x.axes, may_grow=False, exact=True))
    return x
