import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.kernels import sizes
from dtn.tensors.axes import Axis
from dtn.tensors.labels import TextLabels
from dtn.tensors.lookup import find_labels
from dtn.tensors.texts import Texts

SAME_HASH = ["plumless", "buckeroo"]


@given(st.lists(st.text(max_size=12), max_size=9), st.randoms())
def test_packed_texts_behave_as_a_list_does(texts, random):
    packed, rows = Texts.of(texts), np.array(random.sample(range(len(texts)), len(texts)), int)
    assert list(packed) == texts == packed.to_arrow().to_pylist()
    assert list(Texts.from_arrow(packed.to_arrow()[1:])) == texts[1:]
    assert list(Texts.joined([packed, packed.take(rows)])) == texts + [texts[row] for row in rows]
    assert packed.matches(packed.take(rows)).tolist() == [
        texts[row] == texts[k] for k, row in enumerate(rows)
    ]
    for factor in (1, 1 << 30):  # by the library, and by the kernel
        with sizes.pretending(factor, 1):
            assert packed.hashes().tolist() == [zlib.crc32(text.encode()) for text in texts]


@pytest.mark.mpi
def test_labels_that_share_a_hash_are_told_apart(group):
    assert len(set(Texts.of(SAME_HASH).hashes())) == 1
    for known in (["é", "", *SAME_HASH], SAME_HASH[:1]):
        mine = group.share(len(known))
        labels = TextLabels.from_texts(known[mine.start : mine.stop], group)
        asked = [*SAME_HASH[::-1], "\udc80", "é", ""][group.process :]
        assert labels.positions(asked).tolist() == [known.index(t) if t in known else -1 for t in asked]
        positions = np.arange(len(known))[::-1][group.process :]
        assert labels.texts(positions) == [known[position] for position in positions]


def test_many_repeated_labels_are_found(tmp_path):
    known = [f"u{number}" for number in range(300)]
    dtn.CP(None, [np.ones((300, 1)), np.ones((1, 1))], labels=[known, None]).save(tmp_path / "m.h5")
    numbers = np.random.default_rng(0).integers(0, 310, 20_000)
    asked = [f"u{number}" for number in numbers]
    for axis in (
        dtn.load(tmp_path / "m.h5").factorization.axes[0],
        Axis("a", 300, TextLabels.from_texts(known)),
    ):
        assert np.array_equal(find_labels(axis, asked), np.where(numbers < 300, numbers, -1))
