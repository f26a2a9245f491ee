"""Networks to test on, and brute-force answers about them."""

from string import ascii_lowercase

import numpy as np
from hypothesis import strategies as st

import dtn
from dtn.api.models import wrap
from dtn.networks.alignment import on_group

# name: (expression, sizes of the modes, ranks), with unequal sizes and ranks throughout
NETWORKS = {
    "cp": ("ia,ja,ka,la->ijkl", (5, 19, 3, 4), dict(a=3)),
    "tucker": ("abc,ia,jb,kc->ijk", (5, 19, 4), dict(a=2, b=4, c=3)),
    "train": ("ia,ajb,bkc,cl->ijkl", (4, 19, 3, 5), dict(a=2, b=4, c=3)),
    "ring": ("cia,ajb,bkc->ijk", (7, 19, 9), dict(a=2, b=3, c=2)),
    "tree": ("ia,jb,kc,ld,abe,cdf,ef->ijkl", (4, 5, 3, 6), dict(a=2, b=3, c=2, d=3, e=3, f=2)),
    "grid": (
        "iac,jabd,kbe,lcf,mdfg,neg->ijklmn",
        (3, 4, 2, 3, 5, 3),
        dict(a=2, b=1, c=2, d=2, e=2, f=3, g=2),
    ),
    "complete": ("iabc,jade,kbdf,lcef->ijkl", (5, 4, 6, 3), dict(a=2, b=2, c=1, d=3, e=2, f=2)),
    "block-term": ("iat,jbt,kct,abct->ijk", (7, 9, 6), dict(a=2, b=3, c=1, t=2)),
    "shared-modes": ("kia,lab,bj->ijkl", (3, 5, 4, 6), dict(a=3, b=2)),
}


def random_cores(expression, shape, ranks, seed=0):
    inputs, output = expression.split("->")
    sizes, rng = dict(zip(output, shape, strict=True)) | ranks, np.random.default_rng(seed)
    cores = [rng.normal(size=[sizes[letter] for letter in term]) for term in inputs.split(",")]
    return [core * np.exp(rng.normal(size=core.shape) / 2) for core in cores]


@st.composite
def random_networks(draw):
    """(expression, sizes, ranks), with cycles, bonds on three cores, and cores with any number of modes."""
    count, order = draw(st.integers(2, 5)), draw(st.integers(2, 4))
    terms, output = [""] * count, "wxyz"[:order]
    for k, mode in enumerate(output):
        terms[k if k < 2 else draw(st.integers(0, count - 1))] += mode
    joints = [{core, draw(st.integers(0, core - 1))} for core in range(1, count)]
    joints += draw(st.lists(st.sets(st.integers(0, count - 1), min_size=2, max_size=3), max_size=2))
    for bond, cores in zip(ascii_lowercase, joints, strict=False):
        for core in cores:
            terms[core] += bond
    ranks = {bond: draw(st.integers(1, 3)) for bond in ascii_lowercase[: len(joints)]}
    terms = ["".join(draw(st.permutations(term))) for term in terms]
    return f"{','.join(terms)}->{output}", tuple(draw(st.integers(2, 6)) for _ in output), ranks


def spread(model, group):
    return wrap(on_group(model.factorization, group))


def design_matrix(expression, cores, core):
    """Its rows are the other data modes, in order, and its columns the core's bonds."""
    inputs, output = expression.split("->")
    terms = inputs.split(",")
    rows = "".join(letter for letter in output if letter not in terms[core])
    columns = "".join(letter for letter in terms[core] if letter not in output)
    others = [k for k in range(len(terms)) if k != core]
    formula = f"{','.join(terms[k] for k in others)}->{rows}{columns}"
    whole = np.einsum(formula, *(cores[k] for k in others), optimize=True)
    return whole.reshape(np.prod(whole.shape[: len(rows)], dtype=int), -1), whole.shape[: len(rows)]


def leverage_law(matrix):
    """From a QR factorization with pivoting, which also finds the rank."""
    from scipy.linalg import qr

    basis, triangle, _ = qr(matrix, mode="economic", pivoting=True)
    rank = int((abs(triangle.diagonal()) > 1e-11 * abs(triangle[0, 0])).sum())
    return (basis[:, :rank] ** 2).sum(axis=1) / rank


def follows(rows, law):
    """Whether draws pass a chi-square test. Rows too rare to test alone are pooled."""
    from scipy.special import chdtrc

    observed, expected = np.bincount(rows, minlength=len(law)), law * len(rows)
    rare = expected < 5
    observed, expected = (np.append(counts[~rare], counts[rare].sum()) for counts in (observed, expected))
    statistic = ((observed - expected) ** 2 / np.maximum(expected, 1)).sum()
    return chdtrc(len(expected), statistic) > 1e-5


def as_sparse(array):
    return dtn.SparseTensor(np.argwhere(array), array[array != 0], array.shape)


def as_function(array):
    return dtn.FunctionTensor(lambda coords: array[tuple(coords.T)], array.shape)


def true_fit(model, array):
    return 1 - np.linalg.norm(model.to_dense() - array) / np.linalg.norm(array)
