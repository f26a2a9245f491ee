"""The product of one sorted copy with the cores of any network, on this process and its threads.

The slices of each nonzero are joined and summed by root, and what is left is applied to the sums.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.kernels import blocked, mttkrp
from dtn.layouts.copies import Copy
from dtn.layouts.products import by_root
from dtn.networks.contraction import BATCH, Operand, contract, only, plan
from dtn.networks.factorization import BATCH_ENTRIES
from dtn.networks.network import Network
from dtn.parallel import threads

ROOT = "\u0a02"  # the letter that counts a piece's roots
OUTER_GAIN = 8  # the kernel for outer products does so many multiplications for one of NumPy's batched ones


class _Summation(NamedTuple):
    """How to sum a piece's nonzeros by root. `sums(starts)` has the axes ROOT and `letters`."""

    cost: float  # for each nonzero
    nonzeros: int  # that may be taken at a time
    letters: str
    sums: Callable[[Array], Array]
    rest: Sequence[Operand]


def _width(letters: str, network: Network) -> int:
    return math.prod(network.bond_shape(letters))


def _shaped(rows: Array, letters: str, network: Network) -> Array:
    return rows[:, : _width(letters, network)].reshape(len(rows), *network.bond_shape(letters))


def _joiner(
    copy: Copy, slices: Sequence[Operand], early: Sequence[Operand], needed: str, network: Network
) -> tuple[int, int, str, Callable[[slice], Array]]:
    """Contracting each nonzero's first slices with `early`: (work, widest array, letters, the function)."""
    terms = [BATCH + term for _, term in slices] + [term for _, term in early]
    kept = only(dict.fromkeys("".join(terms)), needed)
    steps, width = plan(terms, BATCH + kept, network.ranks | {BATCH: 1024}), _width(kept, network)

    def join(span: slice) -> Array:
        pairs = zip(slices, copy.ids, strict=False)
        taken = [
            (_shaped(rows.take(ids[span], 0), term, network), BATCH + term) for (rows, term), ids in pairs
        ]
        return np.ascontiguousarray(contract([*taken, *early], BATCH + kept).reshape(-1, width))

    return steps.work // 1024 + 4 * width, max(steps.largest // 1024, width), kept, join


def _by_contraction(
    copy: Copy,
    slices: Sequence[Operand],
    early: Sequence[Operand],
    rest: Sequence[Operand],
    needed: str,
    network: Network,
) -> _Summation:
    work, widest, kept, join = _joiner(copy, slices, early, needed, network)

    def sums(starts: Array) -> Array:
        span = slice(int(starts[0]), int(starts[-1]))
        total = np.zeros((len(starts) - 1, _width(kept, network)))
        mttkrp.sum_runs(starts - starts[0], copy.decoded(span), join(span), total)
        return _shaped(total, kept, network)

    return _Summation(work, BATCH_ENTRIES // 2 // widest, kept, sums, rest)


def _by_outer_products(
    copy: Copy, slices: Sequence[Operand], rest: Sequence[Operand], needed: str, network: Network
) -> _Summation:
    """The last slice is not contracted with the others until their outer products are summed."""
    *middle, (last, right) = slices
    work, widest, left, join = _joiner(copy, middle, [], needed + right, network)
    if len(middle) == 1:  # the kernel finds its rows by id
        work, widest, left = 0, 1, middle[0][1]
    height, kept = _width(left, network), only(dict.fromkeys(left + right), needed)
    # With more lanes, the kernel would run out of registers.
    lanes = (0,) * math.gcd(last.shape[1], min(16, blocked.MOST_LANES))

    def sums(starts: Array) -> Array:
        span, count = slice(int(starts[0]), int(starts[-1])), len(starts) - 1
        if len(middle) == 1:
            rows, ids = middle[0][0], copy.ids[0][span]
        else:
            rows, ids = join(span), np.arange(span.stop - span.start, dtype=np.uint32)
        total = padded_zeros(count * height, last.shape[1], float)
        operands = copy.decoded(span), (ids, copy.ids[-1][span]), rows, last
        blocked.sum_outer_products(starts - starts[0], *operands, total.reshape(count, height, -1), lanes)
        whole = _shaped(total, right, network).reshape(count, *network.bond_shape(left + right))
        axes = [[(ROOT + left + right).index(x) for x in ROOT + term] for term in (left + right, kept)]
        return np.einsum(whole, *axes)

    outer = height * last.shape[1]
    if outer * len(copy.starts) > BATCH_ENTRIES:  # then the roots' sums, too, must be made a few at a time
        widest = max(widest, outer * len(copy.starts) // max(1, len(copy.values)), outer // 8)
    return _Summation(work + outer / OUTER_GAIN, BATCH_ENTRIES // 2 // widest, kept, sums, rest)


def project(
    copy: Copy,
    slices: Sequence[Operand],
    fixed: Sequence[Operand],
    bonds: str,
    network: Network,
    root: Operand | None = None,
) -> Array:
    """Like `khatri_rao`: `slices` holds padded rows by id, and `fixed` the cores with no mode.

    Given the root mode's rows too, it sums over the roots, and returns one row.
    """
    after_all = bonds + (root[1] if root else "")
    after_slices = after_all + "".join(term for _, term in fixed)
    summations = [
        _by_contraction(copy, slices, [], fixed, after_slices, network),
        _by_contraction(copy, slices, fixed, [], after_all, network),
    ]
    if len(slices) > 1:
        summations.append(_by_outer_products(copy, slices, fixed, after_slices, network))
    summation = min(summations, key=lambda summation: summation.cost)
    width, most = _width(bonds, network), max(64, summation.nonzeros)

    def contribution(roots: slice, starts: Array) -> Array:
        own = [(_shaped(root[0][roots], root[1], network), ROOT + root[1])] if root else []
        operands = [(summation.sums(starts), ROOT + summation.letters), *summation.rest, *own]
        return contract(operands, ROOT * (not root) + bonds).reshape(-1, width)

    if root:
        pieces, out = copy.pieces(most), padded_zeros(1, width, float)
        shares = threads.shares(len(pieces), 1)
        out[:, :width] = sum(threads.each(lambda share: sum(contribution(*p) for p in pieces[share]), shares))
        return out

    def fill(roots: slice, starts: Array, out: Array) -> None:
        out[:, :width] = contribution(roots, starts)

    return by_root(copy, most, padded_zeros(len(copy.starts) - 1, width, float), fill)
