"""Models in other programs' files, as a kind and named arrays in TensorLy's layouts.

The names are `weights` or `core` and then `factor0`, `factor1`, ...; or `core0`, `core1`, ...
"""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats import detection, matlab, npz, toolbox
from dtn.io.formats.number_text import Cursor, rows_of
from dtn.io.sinks import sink_at
from dtn.io.sources import split_name
from dtn.io.text_files import TextFile
from dtn.io.writers import label_column, rounds
from dtn.networks.factorization import Factorization
from dtn.parallel.group import Group
from dtn.storage.names import chosen_name, is_model

Arrays = dict[str, Any]

SPLATT_WEIGHTS = "lambda.mat"


def numbered(arrays: Arrays, stem: str) -> list[Any]:
    return [arrays[name] for name in takewhile(arrays.__contains__, (f"{stem}{n}" for n in count()))]


def with_factors(factors: Any, **others: Any) -> Arrays:
    return {**others, **{f"factor{mode}": factor for mode, factor in enumerate(factors)}}


def splatt_factor(weights: Path, mode: int) -> Path:
    """SPLATT names its files STEM.lambda.mat, STEM.mode1.mat, ..., and the stem may be left out."""
    return weights.with_name(weights.name.removesuffix(SPLATT_WEIGHTS) + f"mode{mode + 1}.mat")


def main_file(path: Path) -> Path:
    """A folder stands for the SPLATT model in it."""
    return path / SPLATT_WEIGHTS if path.is_dir() else path


def source_files(path: Path) -> list[Path]:
    """Every file that the model at `path` is read from."""
    path = main_file(split_name(path)[0])
    factors = (splatt_factor(path, mode) for mode in count()) if path.name.endswith(SPLATT_WEIGHTS) else ()
    return [path, *takewhile(Path.is_file, factors)]


def model_format(source: Path, group: Group) -> str | None:
    """The format of the model in a file; None if it holds no model. Not collective."""
    path, name = split_name(source)
    with detection.blaming(path):
        found = detection.format_of(path := main_file(path))
        if found == "hdf5":
            return "native" if is_model(path) else None
        if found == "npz":
            with zipfile.ZipFile(path) as archive:
                has_factors = {"factor0.npy", "kind.npy"} & set(archive.namelist())
            return found if name is None and has_factors else None
        if found == "matlab":
            return found if matlab.is_model(matlab.variable(path, name, group)) else None
        if found == "toolbox":
            return found if detection.first_word(path) == "ktensor" else None
        return "splatt" if path.name.endswith(SPLATT_WEIGHTS) and path.is_file() else None


def _text_matrix(path: Path) -> Array:
    file = TextFile(path)
    width = len(Cursor(file).words())
    if not width:
        raise InputError(f"{path} holds no numbers")
    dtype = np.dtype([("row", np.float64, (width,))])
    blocks = [
        rows_of(file, at, data, dtype, f"{width} numbers") for at, data in file.records(file.body, None)
    ]
    return np.concatenate(blocks)["row"]


def read_arrays(source: Path, found: str, group: Group) -> Arrays:
    """The arrays in a file whose `model_format` was found. Not collective."""
    path, name = split_name(source)
    if found == "npz":
        with zipfile.ZipFile(path) as archive:
            return {key: member.whole() for key, member in npz.members(archive, group).items()}
    if found == "toolbox":
        weights, factors = toolbox.read_ktensor(path, group)
        return with_factors(factors, weights=weights)
    if found == "splatt":
        first, *factors = map(_text_matrix, source_files(path))
        return with_factors(factors, weights=first.ravel())
    parts = matlab.variable(path, name, group)
    factors = list(map(np.asarray, parts["u"]))
    if "core" in parts:
        return with_factors(factors, core=np.asarray(matlab.dense_array(parts["core"])))
    return with_factors(factors, weights=np.ravel(parts["lambda"]))


def write_npz(arrays: Arrays, path: Path, group: Group) -> None:
    with sink_at(path, group) as sink, group.agreed():
        if sink.file:
            np.savez(sink.file, **arrays)


def write_ktensor(arrays: Arrays, path: Path, group: Group) -> None:
    factors, rank = numbered(arrays, "factor"), len(arrays["weights"])
    with sink_at(path, group) as sink:
        sink.once(f"ktensor\n{len(factors)}\n{' '.join(str(len(factor)) for factor in factors)}\n{rank}\n")
        sink.matrix(arrays["weights"][None])
        for factor in factors:
            sink.once(f"matrix\n2\n{len(factor)} {rank}\n")
            sink.matrix(factor)


def _is_splatt_matrix(path: Path) -> bool:
    """SPLATT's .mat files are text, and MATLAB's own have the same ending."""
    with path.open("rb") as file:
        return not file.read(128).translate(None, b"0123456789+-.eE \t\r\n")


def write_splatt(arrays: Arrays, path: Path, group: Group) -> None:
    factors = numbered(arrays, "factor")
    if group.any((stale := splatt_factor(path, len(factors))).exists()):
        raise InputError(
            f"{stale} would be taken for a factor of this model; remove it, or choose another name"
        )
    for name in (path, *(splatt_factor(path, mode) for mode in range(len(factors)))):
        chosen_name([name], "matrix of SPLATT's", _is_splatt_matrix, group)
    with ExitStack() as stack:  # no file is replaced until all are written
        stack.enter_context(sink_at(path, group)).matrix(arrays["weights"][:, None])
        for mode, factor in enumerate(factors):
            stack.enter_context(sink_at(splatt_factor(path, mode), group)).matrix(factor)


def write_matlab(arrays: Arrays, path: Path, group: Group) -> None:
    matlab.require_room(sum(array.size for array in arrays.values()), (), group)
    factors = numbered(arrays, "factor")
    cells = np.empty((len(factors), 1), object)
    for mode, factor in enumerate(factors):
        cells[mode, 0] = factor
    if "core" in arrays:
        core = matlab.toolbox_object("tensor", data=arrays["core"], size=arrays["core"].shape)
        value = matlab.toolbox_object("ttensor", core=core, u=cells)
    else:
        value = matlab.toolbox_object("ktensor", **{"lambda": arrays["weights"][:, None], "u": cells})
    with sink_at(path, group) as sink:
        matlab.save(sink, "M", value)


def factor_cores(model: Factorization) -> list[int]:
    """The core that has a row for each label of each mode."""
    cores = [model.network.core_of(mode) for mode in range(len(model.axes))]
    if len(set(cores)) < len(cores):
        raise InputError(
            f"{model.network.expression} has a core with several modes, so it has no table of factors"
        )
    return cores


def write_factor_table(model: Factorization, path: Path) -> None:
    """A row for each label that the model has seen, after one for the weights, if it has any."""
    from dtn.io.arrow import from_numpy
    from dtn.io.tables.writing import write_table

    group, cores = model.group, factor_cores(model)
    width = max(map(model.network.width, cores))

    def chunk(mode: str, labels: Any, rows: Array) -> dict[str, Any]:
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:])).astype(np.float64)
        rows = np.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=np.nan)
        labels = from_numpy(labels) if isinstance(labels, np.ndarray) else labels
        return {"mode": [mode] * len(rows), "label": labels, **{f"c{k}": c for k, c in enumerate(rows.T, 1)}}

    def chunks() -> Iterator[dict[str, Any]]:
        if model.kind in ("cp", "pitf"):
            first = slice(int(group.process == 0))
            yield chunk("", ["weight"][first], model.cores[-1].values[None][first])
        for axis, number in zip(model.axes, cores, strict=True):
            core = model.cores[number].in_order(group)
            assert core.positions is not None
            for span in rounds(group, len(core.positions), width):
                yield chunk(axis.name, label_column(axis, core.positions[span]), core.values[span])

    write_table(path, chunks(), group, together=True)
