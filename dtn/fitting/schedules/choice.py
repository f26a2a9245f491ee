"""The schedule of a least-squares fit, from its method and the counts of the tensor."""

import math

import numpy as np

from dtn.fitting.options import Options
from dtn.fitting.roles import Roles
from dtn.fitting.schedules.adaptive import Adaptive
from dtn.fitting.schedules.escaping import ESCAPE_EVERY
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.schedules.sampled import Sampled
from dtn.fitting.schedules.search import search_below
from dtn.fitting.sketching import relative_cost
from dtn.fitting.stage import Penalty, Stage
from dtn.kernels.sizes import at_least
from dtn.layouts import DenseSource, FunctionSource, Source, SparseSource
from dtn.layouts.numbering import LARGE
from dtn.networks.families import Family
from dtn.networks.network import Network

FLOAT32_WORK = 1 << 24  # nonzeros times rank, from which float32 sweeps repay their compilation
FEWEST_SAMPLES = 1024
GROWTH = 16  # how far a sampled method may raise the sample count that it chose
CHECK_EVERY = 5, 25  # the fewest and most sampled sweeps between two exact fits, which cost a pass each


def _widest_row(network: Network) -> int:
    return max(network.width(network.core_of(mode)) for mode in range(len(network.output)))


def default_samples(source: Source, network: Network) -> int:
    """A sparse tensor needs many more, since most of its fibers are empty."""
    width = _widest_row(network)
    if isinstance(source, SparseSource):
        return max(1 << 14, 1 << math.ceil(math.log2(512 * width)))
    if isinstance(source, FunctionSource):  # each of its values may be costly
        return max(64, 8 * width)
    return max(FEWEST_SAMPLES, 32 * width)


def may_cancel(network: Network, roles: Roles, options: Options) -> bool:
    """Whether the model has components that could cancel, and the user has left it to dtn to prevent that."""
    is_cp = network.is_khatri_rao and options.kind != "pitf"
    signed = len(roles.nonnegative) < len(network.terms)
    return is_cp and signed and options.ridge is None and not options.fixed


def opens_on_slices(source: Source, options: Options) -> bool:
    """Whether a sample of the slices is fitted first. Unlike sampled sweeps, that needs no sorted copies."""
    # Only where exchanges can bring in the patterns that the sample missed.
    plain_cp = options.kind == "cp" and not (
        options.objective.by_entry or options.ridge or options.nonnegative
    )
    left_to_auto = options.parts.adaptive and options.init is None and options.samples is None
    large = isinstance(source, SparseSource) and at_least(source.entries_stored, LARGE)
    return plain_cp and left_to_auto and large and options.max_sweeps > 0


def schedule_for(
    source: Source, network: Network, family: Family, roles: Roles, options: Options
) -> Schedule:
    method, penalty = options.parts, Penalty(float(options.ridge or 0))
    sparse_cp = isinstance(source, SparseSource) and network.is_khatri_rao
    # Only the sparse CP kernels gain from float32, whose range must also hold the tensor's squared norm.
    narrow = "float32" if sparse_cp and 1e-12 < source.norm < 1e12 and not options.fixed else "float64"
    dtype = narrow if options.dtype == "float32" else "float64"
    if method.sampler is None:
        return Schedule(dtype, penalty)
    samples = options.samples or default_samples(source, network)
    if isinstance(source, SparseSource):  # a guess at the entries in the sampled fibers
        touched = source.entries_stored / 20 if sparse_cp and not roles.ones else math.inf
    else:
        touched = samples * sum(source.sizes)
    if not method.adaptive or not source.readable:
        every = 1
        if source.readable:  # so that the checks cost less than the sweeps between them
            every = int(
                np.clip(1 / relative_cost(source, network, Stage(samples, dtype), touched), *CHECK_EVERY)
            )
        # A given model, a cross, or a dense tensor's SVDs can be better than any sampled sweep from them.
        good_start = (
            not options.is_fresh
            or options.init == "svd"
            or isinstance(source, FunctionSource)
            or (family.is_tree and isinstance(source, DenseSource))
        )
        most = options.samples or GROWTH * samples
        return Sampled(
            dtype,
            penalty,
            samples=samples,
            most_samples=most,
            unknowns=_widest_row(network) * method.averages,
            judges_start=good_start and method.model is None and not options.ridge,
            readable=source.readable,
            check_every=every,
        )
    large = at_least(source.entries_stored * network.width(0), FLOAT32_WORK)
    early = narrow if large and options.dtype is None else dtype
    cheap = relative_cost(source, network, Stage(samples, early), touched) < 0.2
    on_slices = opens_on_slices(source, options)
    cheap = cheap and not on_slices
    may_escape = options.is_fresh and not options.ridge
    plain_cp = network.is_khatri_rao and not roles.ones
    return Adaptive(
        early,
        penalty,
        final_dtype=dtype,
        # The noise of sampling would undo much of a model that is being continued.
        samples=samples if cheap and options.is_fresh else None,
        opening=sparse_cp and cheap,
        thrifty=large and sparse_cp,
        # Two sweeps bring such a start near a minimum, and patterns that the slices missed are then plain.
        waited=ESCAPE_EVERY - 2 if on_slices else 0,
        exchanges=plain_cp and may_escape and not roles.nonnegative,
        deters_cancelling=may_cancel(network, roles, options),
        search_below=search_below(source, network, roles.nonnegative) if may_escape else 0.0,
    )
