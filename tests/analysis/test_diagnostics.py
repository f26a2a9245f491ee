import numpy as np
import pytest
from small_models import LABELS, SHAPE, small_model, sparse, spread

import dtn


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
