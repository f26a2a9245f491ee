"""Models to and from other programs: their files, and the objects of TensorLy, pyttb and pandas."""

import os
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from dtn.api.model import Model
from dtn.api.models import CP, PITF, Network, TensorRing, TensorTrain, Tucker, load, wrap
from dtn.errors import InputError, unknown
from dtn.io.formats import model_files
from dtn.io.formats.detection import blaming
from dtn.io.formats.label_files import labelled
from dtn.io.formats.label_writer import labels_beside
from dtn.io.formats.model_files import Arrays, numbered, with_factors
from dtn.io.objects import comes_from
from dtn.io.sinks import uncompressed
from dtn.io.sources import split_name
from dtn.networks.network import NAMED_MODELS
from dtn.parallel import memory
from dtn.parallel.launch import local
from dtn.storage.atomic import PathLike, check_output
from dtn.tensors.axes import LabelTable
from dtn.tensors.labels import NumberedLabels

_TENSORLY = {
    "cp": ("tensorly.cp_tensor", "CPTensor"),
    "tucker": ("tensorly.tucker_tensor", "TuckerTensor"),
    "tt": ("tensorly.tt_tensor", "TTTensor"),
    "tr": ("tensorly.tr_tensor", "TRTensor"),
}


def _arrays(model: Any) -> Arrays:
    if isinstance(model, CP):
        return with_factors(model.factors, weights=model.weights)
    if isinstance(model, Tucker):
        return with_factors(model.factors, core=model.core)
    if isinstance(model, PITF):
        return {f"factor{a}_{b}": factor for (a, b), factor in model.factors.items()}
    return {f"core{number}": core for number, core in enumerate(model.cores)}


def _from_arrays(arrays: Arrays, **names: Any) -> Model:
    kind = str(arrays.get("kind", "tucker" if "core" in arrays else "cp"))
    factors, cores = numbered(arrays, "factor"), numbered(arrays, "core")
    if kind == "cp":
        return CP(arrays.get("weights"), factors, **names)
    if kind == "tucker":
        return Tucker(arrays["core"], factors, **names)
    if kind == "pitf":
        pairs = filter(None, (re.fullmatch(r"factor(\d+)_(\d+)", name) for name in arrays))
        return PITF({(int(pair[1]), int(pair[2])): arrays[pair[0]] for pair in pairs}, **names)
    if kind == "network":
        return Network(str(arrays["expression"]), cores, **names)
    if kind not in NAMED_MODELS:
        raise unknown("kind of model", kind, (*NAMED_MODELS, "network"))
    return (TensorTrain if kind == "tt" else TensorRing)(cores, **names)


def _require_kind(model: Model, kinds: Any, where: str) -> str:
    if (kind := model.factorization.kind) not in kinds:
        raise InputError(
            f"{where} holds only {' and '.join(kinds)} models, not {kind}; write a .npz or .h5 file"
        )
    return kind


def _described(model: Model) -> Arrays:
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


def outputs_of(model: Model, path: Path) -> list[Path]:
    """The files that `export` writes, apart from label files."""
    is_splatt = (path := model_files.main_file(path)).name.endswith(model_files.SPLATT_WEIGHTS)
    return [path, *(model_files.splatt_factor(path, mode) for mode in range(len(model.shape) * is_splatt))]


def export(model: Model, path: PathLike) -> None:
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
    if suffix == ".npz":
        return model_files.write_npz(_arrays(model) | _described(model), path, group)
    if len(outputs) > 1:
        writer, _ = model_files.write_splatt, _require_kind(model, ["cp"], "SPLATT's format")
    elif suffix == ".mat":
        writer, _ = model_files.write_matlab, _require_kind(model, ["cp", "tucker"], "the Toolbox's .mat")
    elif uncompressed(path).suffix.lower() in (".txt", ".ktns", ".tns"):
        writer, _ = model_files.write_ktensor, _require_kind(model, ["cp"], "the Toolbox's text")
    else:
        raise InputError(
            f"cannot write a model to {path}: the name must end in .h5, .npz, .mat, .txt, .csv, .tsv or "
            ".parquet, or, for SPLATT's files, be a folder or end in lambda.mat"
        )
    arrays = _arrays(model)
    with labels_beside(path, model.factorization.axes, group, 1):
        writer(arrays, path, group)


def _from_file(source: Path) -> Model:
    path, group = model_files.main_file(split_name(source)[0]), local()
    if not path.exists():
        raise InputError(f"cannot read {path}: no such file")
    if (found := model_files.model_format(source, group)) is None:
        raise InputError(f"{source} holds no model that dtn can read")
    if found == "native":
        return load(path)
    with blaming(path):
        arrays = model_files.read_arrays(source, found, group)
        modes = arrays["modes"].tolist() if "modes" in arrays else None
        labels = modes and [arrays.get(f"labels{mode}") for mode in range(len(modes))]
        model = _from_arrays(arrays, modes=modes, labels=labels).factorization
        firsts = arrays.get("first_labels", [found != "npz"] * len(model.axes))
        axes = [
            replace(axis, labels=NumberedLabels(axis.size, int(first)))
            if isinstance(axis.labels, NumberedLabels)
            else axis
            for axis, first in zip(model.axes, firsts, strict=True)
        ]
    if found != "npz":
        axes = labelled(group, path, axes, may_grow=False, exact=True)
    return wrap(replace(model, axes=tuple(axes)))


def import_model(source: Any) -> Model:
    """A local model from a file, or from a model of TensorLy's or pyttb's.

    The file may be dtn's own, a .npz, the Toolbox's text or .mat, or SPLATT's lambda.mat or its folder.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source))
    if comes_from(source, "pyttb", "ktensor"):
        return CP(source.weights, source.factor_matrices)
    if comes_from(source, "pyttb", "ttensor"):
        factors = [
            factor.toarray() if hasattr(factor, "toarray") else factor for factor in source.factor_matrices
        ]
        return Tucker(source.core.double(), factors)
    for kind, home in _TENSORLY.items():
        if comes_from(source, *home):
            cores = {f"core{number}": core for number, core in enumerate(source.factors)}
            others = {name: getattr(source, name) for name in ("weights", "core") if hasattr(source, name)}
            return _from_arrays(with_factors(source.factors, kind=kind, **others, **cores))
    raise InputError(f"a {type(source).__name__} is no model of TensorLy's or pyttb's, and no file's name")


def to_tensorly(model: Any) -> Any:
    module, name = _TENSORLY[_require_kind(model, _TENSORLY, "TensorLy")]
    return getattr(import_module(module), name)(list(model))


def to_pyttb(model: Any) -> Any:
    import pyttb

    if _require_kind(model, ["cp", "tucker"], "pyttb") == "cp":
        return pyttb.ktensor(model.factors, model.weights)
    return pyttb.ttensor(pyttb.tensor(model.core), model.factors)


def to_frames(model: Model) -> dict[str, Any]:
    import pandas

    whole, frames = model.factorization, {}
    labels: LabelTable = whole.labels
    for name, core in zip(whole.modes, model_files.factor_cores(whole), strict=True):
        position = whole.network.terms[core].index(whole.network.stored(core)[0])
        rows = np.moveaxis(whole.whole(core), position, 0).reshape(len(labels[name]), -1)
        frames[name] = pandas.DataFrame(rows, pandas.Index(labels[name], name=name))
    return frames
