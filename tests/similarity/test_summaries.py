"""A summary has the inner products of its rows, in weak directions too."""

import numpy as np
import pytest

from dtn.parallel.launch import local
from dtn.similarity import summaries


@pytest.mark.parametrize(
    ("weakest", "mean", "takes_gram"),
    [
        *((0.3, 0, True), (0.3, 1e3, True), (1e-2, 1e3, True), (1e-5, 0, True)),
        *((weakest, mean, False) for weakest in (1e-7, 0) for mean in (0, 1e3)),
    ],
)
def test_the_gram_matrix_serves_only_where_it_loses_nothing(weakest, takes_gram, mean, monkeypatch):
    monkeypatch.setattr(summaries, "_BLOCK_ENTRIES", 500)
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    rows = rng.normal(size=(1234, 4)) * [1, 1, 0.5, weakest] @ directions.T + mean
    assert (summaries._triangle_from_gram(rows, rows.T @ rows, 100) is not None) == takes_gram
    summary = summaries.summary_of(rows, len(rows), local())
    for ours, theirs in ((summary, rows), (summary[1:], rows - rows.mean(axis=0))):
        lengths = [np.linalg.norm(matrix @ directions, axis=0) for matrix in (ours, theirs)]
        np.testing.assert_allclose(*lengths, rtol=1e-13, atol=1e-13 * (1 + mean))
