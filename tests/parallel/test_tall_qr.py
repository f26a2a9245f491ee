import numpy as np
import pytest

from dtn.parallel import tall_qr as module
from dtn.parallel.tall_qr import tall_qr, tall_triangle

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("branches", [2, 8])
@pytest.mark.parametrize(("heights", "rank"), [((9, 0, 30, 2), 5), ((1, 2, 0, 1), 5), ((3, 1, 0, 20), 2)])
def test_the_tree_gives_the_factors_of_the_stacked_rows(group, monkeypatch, branches, heights, rank):
    monkeypatch.setattr(module, "BRANCHES", branches)
    monkeypatch.setattr(module, "SMALL_STACK", 0)
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(rank, 5))
    parts = [rng.normal(size=(heights[p % 4], rank)) @ mixing for p in range(group.size)]
    whole, mine = np.concatenate(parts), parts[group.process]
    basis, triangle = tall_qr(group, mine)
    assert np.allclose(basis @ triangle, mine)
    assert np.allclose(group.sum(basis.T @ basis), np.diag(np.arange(5) < len(whole)))
    assert np.array_equal(triangle, np.triu(triangle)) and (triangle.diagonal() >= 0).all()
    assert np.array_equal(triangle, group.broadcast(triangle))
    alone = tall_triangle(group, [mine[:2], mine[2:]])
    assert alone.shape == (min(len(whole), 5), 5)
    assert np.allclose(alone.T @ alone, whole.T @ whole)


@pytest.mark.parametrize("condition", [1, 30, 1e3, 1e7, 1e15])
@pytest.mark.parametrize("scale", [1e-170, 1, 1e170])
def test_the_factors_keep_their_digits_however_dependent_the_columns_are(group, condition, scale):
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 1 / condition, 8)[:, None] * np.linalg.qr(rng.normal(size=(8, 8)))[0]
    rows = np.random.default_rng(group.process).normal(size=(600 * (group.process != 1), 8)) @ mixing
    basis, triangle = tall_qr(group, scale * rows)
    np.testing.assert_allclose(basis @ (triangle / scale), rows, rtol=0, atol=1e-12)
    np.testing.assert_allclose(group.sum(basis.T @ basis), np.eye(8), rtol=0, atol=1e-13)
    assert np.array_equal(triangle, np.triu(triangle)) and (triangle.diagonal() >= 0).all()
