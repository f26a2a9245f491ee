import numpy as np
import pytest
from small_models import LABELS, SHAPE, small_model, sparse, spread

import dtn
from dtn.networks.objective import FittedObjective


@pytest.mark.mpi
def test_factor_match_ignores_order_scale_sign_and_positions(group):
    model = small_model("cp")[0]
    weights, (a, b, c) = model
    labels = {"when": LABELS["when"][::-1], "who": LABELS["who"], "what": LABELS["what"]}
    twin = dtn.CP(weights[::-1] / 6, [c[::-1, ::-1] * -2, a[:, ::-1] * -3, b[:, ::-1]], labels=labels)
    assert dtn.factor_match(spread(model, group), spread(twin, group)) == pytest.approx(1)
    assert dtn.factor_match(model, spread(twin, group)) == pytest.approx(1)
    assert dtn.factor_match(model, (2 * weights, [a, b, c])) == pytest.approx(0.5)
    assert dtn.factor_match(model, (2 * weights, [a, b, c]), weights=False) == pytest.approx(1)
    assert dtn.factor_match(model, (weights[:2], [a[:, :2], b[:, :2], c[:, :2]])) == pytest.approx(1)


def test_a_zero_component_gives_a_finite_score():
    model = small_model("cp")[0]
    weights, (a, b, c) = model
    for lame in (dtn.CP(weights * [1, 1, 0], [a, b, c]), dtn.CP(weights, [a * [1, 1, 0], b, c])):
        assert dtn.factor_match(model, lame) == pytest.approx(2 / 3)
        assert dtn.factor_match(lame, lame) == pytest.approx(1)
    assert dtn.factor_match(model, (weights, [0 * a, b, c])) == 0


@pytest.mark.mpi
def test_core_consistency_equals_the_least_squares_core(group):
    model, dense = small_model("cp")
    weights, factors = model
    norms = np.linalg.norm(factors[0], axis=0) * np.linalg.norm(factors[1], axis=0)
    scales = np.cbrt(weights * norms * np.linalg.norm(factors[2], axis=0))
    even = [factor / np.linalg.norm(factor, axis=0) * abs(scales) for factor in factors]
    data = np.round(dense + np.random.default_rng(0).normal(size=SHAPE) / 4)
    core = np.einsum("ijk,ai,bj,ck->abc", data, *map(np.linalg.pinv, even))
    core[range(3), range(3), range(3)] -= np.sign(weights)
    model = spread(model, group)
    for x in (data, sparse(data)):
        assert dtn.core_consistency(model, x) == pytest.approx(100 * (1 - (core**2).sum() / 3))
    assert dtn.core_consistency(model, dense) == pytest.approx(100)


def test_tlviz_takes_our_models_and_agrees():
    tlviz = pytest.importorskip("tlviz")
    rng = np.random.default_rng(0)
    units = [[f / np.linalg.norm(f, axis=0) for f in (rng.random((n, 3)) for n in SHAPE)] for _ in range(2)]
    a, b = dtn.CP(None, units[0]), dtn.CP([1, 2, 0.5], units[1])
    data = a.to_dense() + rng.normal(size=SHAPE) / 100
    assert dtn.factor_match(a, b) == pytest.approx(tlviz.factor_tools.factor_match_score(a, b))
    assert dtn.core_consistency(a, data) == pytest.approx(tlviz.model_evaluation.core_consistency(a, data))


def test_other_kinds_are_refused_by_name():
    model, dense = small_model("tucker")
    with pytest.raises(dtn.InputError, match="CP models, not for tucker"):
        dtn.factor_match(model, model)
    with pytest.raises(dtn.InputError, match="CP models, not for tucker"):
        dtn.core_consistency(model, dense)


@pytest.mark.mpi
def test_factor_match_in_some_modes_ignores_the_others(group):
    model = small_model("cp")[0]
    weights, (a, b, c) = model
    labels = {"when": LABELS["when"][::-1], "who": ["fay", "gus"], "what": LABELS["what"]}
    other = spread(dtn.CP(3 * weights, [c[::-1], a[:2] + 1, b], labels=labels), group)
    assert dtn.factor_match(model, other, modes=["what", "when"]) == pytest.approx(1)
    assert dtn.factor_match(model, other, modes="when") == pytest.approx(1)
    assert dtn.factor_match(model, other, modes=[1, 2], weights=True) < 0.9
    with pytest.raises(dtn.InputError, match="none of the data's labels in the mode 'who'"):
        dtn.factor_match(model, other)
    with pytest.raises(dtn.InputError, match="at least one mode"):
        dtn.factor_match(model, other, modes=[])


def with_offsets(model, rng):
    """A CP model as a fit with unknown entries leaves it, and the dense array of its offsets."""
    weights, factors = model
    columns = [np.ones((size, 3)) for size in SHAPE]
    for mode, block in enumerate(columns):
        block[:, mode] = rng.normal(size=len(block))
    wide = dtn.CP(
        [*weights, 1, 1, 1], list(map(np.hstack, zip(factors, columns, strict=True))), labels=LABELS
    )
    wide.factorization.objective = FittedObjective(missing=True, offsets=True)
    return wide, dtn.CP(None, columns).to_dense()


@pytest.mark.mpi
def test_core_consistency_over_known_entries_equals_their_least_squares_core(group):
    model, dense = small_model("cp")
    rng = np.random.default_rng(0)
    weights, factors = model
    scales = np.cbrt(abs(weights) * np.prod([np.linalg.norm(factor, axis=0) for factor in factors], axis=0))
    even = [factor / np.linalg.norm(factor, axis=0) * scales for factor in factors]
    data, known = dense + rng.normal(size=SHAPE) / 4, rng.random(SHAPE) < 0.7
    design = np.einsum("ia,jb,kc->ijkabc", *even)[known].reshape(-1, 27)
    core = np.linalg.lstsq(design, data[known])[0].reshape(3, 3, 3)
    core[range(3), range(3), range(3)] -= np.sign(weights)
    expected = pytest.approx(100 * (1 - (core**2).sum() / 3), abs=1e-4)
    assert dtn.core_consistency(spread(model, group), np.where(known, data, np.nan)) == expected
    wide, offsets = with_offsets(model, rng)
    assert dtn.core_consistency(spread(wide, group), sparse(data + offsets, known)) == expected


def test_offsets_are_no_components_to_match():
    model, rng = small_model("cp")[0], np.random.default_rng(0)
    assert dtn.factor_match(with_offsets(model, rng)[0], with_offsets(model, rng)[0]) == pytest.approx(1)
