"""Fitting a tensor that cannot be read whole, through one that can stand in for it.

A function is replaced by a train or by random entries, and a large file by some of its fibers. The fit
itself is the usual one. Every process makes every call.
"""

from dtn.errors import InputError
from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.fitting.stand_ins.files import fit_array
from dtn.fitting.stand_ins.functions import fit_function
from dtn.fitting.stand_ins.models import fit_model
from dtn.layouts import Tensor
from dtn.layouts.model import ModelTensor
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.tensors.dense import DenseTensor
from dtn.tensors.function import FunctionTensor

_FITS = {FunctionTensor: fit_function, ModelTensor: fit_model, DenseTensor: fit_array}


def fit_tensor(x: Tensor, options: Options) -> Factorization:
    if options.max_evaluations is not None and not isinstance(x, FunctionTensor):
        raise InputError("max_evaluations limits the values of a FunctionTensor, and this tensor is stored")
    fit = next((fit for kind, fit in _FITS.items() if isinstance(x, kind)), fitted)
    with threads.using(options.threads or x.group.cores):
        model = fit(x, options)  # type: ignore[operator]
    for name in ("evaluations", "bytes_read"):
        model.run.setdefault(name, None)
    return model
