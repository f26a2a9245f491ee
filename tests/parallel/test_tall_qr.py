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
