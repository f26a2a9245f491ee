"""Models for other programs: their files, and the objects of TensorLy, pyttb and pandas."""

import math
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from dtn.api.base import ModelBase
from dtn.errors import InputError
from dtn.io.formats import model_files
from dtn.io.formats.label_writer import labels_beside
from dtn.io.formats.model_files import Arrays, with_factors
from dtn.io.sinks import uncompressed
from dtn.networks.factorization import Factorization
from dtn.networks.offsets import column_names
from dtn.networks.parts import values_in
from dtn.parallel import memory, threads
from dtn.storage.atomic import PathLike, check_output
from dtn.storage.dense import write_npy
from dtn.tensors.axes import MAX_ORDER, LabelTable
from dtn.tensors.labels import NumberedLabels

TENSORLY_TYPES = {
    "cp": ("tensorly.cp_tensor", "CPTensor"),
    "tucker": ("tensorly.tucker_tensor", "TuckerTensor"),
    "tt": ("tensorly.tt_tensor", "TTTensor"),
    "tr": ("tensorly.tr_tensor", "TRTensor"),
}


def _arrays(model: Any) -> Arrays:
    if model.factorization.kind == "cp":
        return with_factors(model.factors, weights=model.weights)
    if model.factorization.kind == "tucker":
        return with_factors(model.factors, core=model.core)
    if model.factorization.kind == "pitf":
        return {f"factor{a}_{b}": factor for (a, b), factor in model.factors.items()}
    return {f"core{number}": core for number, core in enumerate(model.cores)}


def _require_kind(model: ModelBase, kinds: Any, where: str) -> str:
    if (kind := model.factorization.kind) not in kinds:
        raise InputError(
            f"{where} holds only {' and '.join(kinds)} models, not {kind}; write a .npz or .h5 file"
        )
    return kind


def _described(model: ModelBase) -> Arrays:
    """The arrays of a .npz file that hold a model's kind, names and labels."""
    axes, group = model.factorization.axes, model.factorization.group
    arrays: Arrays = {"kind": model.factorization.kind, "expression": model.expression, "modes": model.modes}
    arrays["first_labels"] = [getattr(axis.labels, "first", 0) for axis in axes]
    for mode, axis in enumerate(axes):
        if not isinstance(axis.labels, NumberedLabels):
            texts = axis.labels.gather().texts(np.arange(axis.size))
            with group.agreed():
                memory.require(
                    group, 4 * len(texts) * max(map(len, texts)), f"an array of {axis.name}'s labels"
                )
            arrays[f"labels{mode}"] = np.array(texts)
    return arrays


def outputs_of(model: ModelBase, path: Path) -> list[Path]:
    """The files that `export` writes, apart from label files."""
    is_splatt = (path := model_files.main_file(path)).name.endswith(model_files.SPLATT_WEIGHTS)
    return [path, *(model_files.splatt_factor(path, mode) for mode in range(len(model.shape) * is_splatt))]


def _restore(model: Factorization, path: Path) -> None:
    """Write every entry, each process its own part."""
    dtype, group = np.result_type(*(core.values.dtype for core in model.cores)), model.group
    needed = math.prod(model.shape) * dtype.itemsize
    with group.agreed():
        if len(model.shape) > MAX_ORDER:
            raise InputError(f"an array has at most {MAX_ORDER} modes; select or sum the others first")
        if needed > (free := shutil.disk_usage(path.parent).free):
            sizes = f"{memory.format_bytes(needed)}, and the disk has {memory.format_bytes(free)} free"
            raise InputError(f"{path} would take {sizes}; select a part of the model")
    with threads.using(group.cores), labels_beside(path, model.axes, group, 0):
        write_npy(path, model.shape, dtype, group, partial(values_in, model))


def export(model: Any, path: PathLike) -> None:
    """See `Model.export`."""
    group, outputs = model.factorization.group, outputs_of(model, Path(path))
    for output in outputs:
        check_output(output, (), group)
    path = outputs[0]
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):
        return model.save(path)
    if suffix in (".csv", ".tsv", ".parquet"):
        return model_files.write_factor_table(model.factorization, path)
    if suffix == ".npy":
        return _restore(model.factorization, path)
    if suffix == ".npz":
        return model_files.write_npz(_arrays(model) | _described(model), path, group)
    if len(outputs) > 1:
        _require_kind(model, ["cp"], "SPLATT's format")
        writer = model_files.write_splatt
    elif suffix == ".mat":
        _require_kind(model, ["cp", "tucker"], "the Toolbox's .mat")
        writer = model_files.write_matlab
    elif uncompressed(path).suffix.lower() in (".txt", ".ktns", ".tns"):
        _require_kind(model, ["cp"], "the Toolbox's text")
        writer = model_files.write_ktensor
    else:
        raise InputError(
            f"cannot write a model to {path}: the name must end in .h5, .npy, .npz, .mat, .txt, .csv, .tsv "
            "or .parquet, or, for SPLATT's files, be a folder or end in lambda.mat"
        )
    arrays = _arrays(model)
    with labels_beside(path, model.factorization.axes, group, 1):
        writer(arrays, path, group)


def to_tensorly(model: Any) -> Any:
    module, name = TENSORLY_TYPES[_require_kind(model, TENSORLY_TYPES, "TensorLy")]
    return getattr(import_module(module), name)(list(model))


def to_pyttb(model: Any) -> Any:
    import pyttb

    if _require_kind(model, ["cp", "tucker"], "pyttb") == "cp":
        return pyttb.ktensor(model.factors, model.weights)
    return pyttb.ttensor(pyttb.tensor(model.core), model.factors)


def to_frames(model: ModelBase) -> dict[str, Any]:
    import pandas

    whole, frames = model.factorization, {}
    labels: LabelTable = whole.labels
    for name, core in zip(whole.modes, model_files.factor_cores(whole), strict=True):
        position = whole.network.terms[core].index(whole.network.stored(core)[0])
        rows = np.moveaxis(whole.whole(core), position, 0).reshape(len(labels[name]), -1)
        frames[name] = pandas.DataFrame(
            rows, pandas.Index(labels[name], name=name), column_names(whole, core)
        )
    return frames
