"""Models from other programs: their files, and the objects of TensorLy and pyttb."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtn.api.exporting import TENSORLY_TYPES
from dtn.api.model import Model
from dtn.api.models import CP, PITF, Network, TensorRing, TensorTrain, Tucker, load, wrap
from dtn.errors import InputError, unknown
from dtn.io.formats import model_files
from dtn.io.formats.detection import blaming
from dtn.io.formats.label_files import labelled
from dtn.io.formats.model_files import Arrays, numbered, with_factors
from dtn.io.objects import comes_from
from dtn.io.sources import split_name
from dtn.networks.network import NAMED_MODELS
from dtn.parallel.launch import local
from dtn.tensors.labels import NumberedLabels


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

    >>> model.export("sales.mat")
    >>> dtn.import_model("sales.mat").shape
    (3, 3, 2)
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
    for kind, home in TENSORLY_TYPES.items():
        if comes_from(source, *home):
            cores = {f"core{number}": core for number, core in enumerate(source.factors)}
            others = {name: getattr(source, name) for name in ("weights", "core") if hasattr(source, name)}
            return _from_arrays(with_factors(source.factors, kind=kind, **others, **cores))
    raise InputError(f"a {type(source).__name__} is no model of TensorLy's or pyttb's, and no file's name")
