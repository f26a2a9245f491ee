"""Control characters in users' files are shown as text, and never reach a terminal."""

import io
import logging
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.terminal import InertStream

LABEL, MODE = "\x1b]0;title\x07\x9b2J", "\x1b[31mwho"
SPELLED = r"\x1b]0;title\x07\x9b2J"


@pytest.fixture
def model(tmp_path):
    model = dtn.CP(None, [np.eye(2) + 1, np.ones((1, 2))], labels={MODE: [LABEL, "b"], "what": ["x"]})
    model.save(tmp_path / "m.h5")
    (tmp_path / "rows.csv").write_text(f"{MODE},what\n{LABEL},x\n")
    return model


def test_printed_tables_spell_them_out_but_a_file_keeps_them(model, run_dtn, tmp_path):
    for command in (("predict", "m.h5", "rows.csv"), ("similar", "m.h5", MODE, "--all")):
        shown = run_dtn(*command).stdout
        assert SPELLED in shown and shown.replace("\n", "").isprintable()
    with open(tmp_path / "out.csv", "w") as out:
        subprocess.run([sys.executable, "-m", "dtn", *command], cwd=tmp_path, stdout=out, timeout=60)
    assert LABEL in (tmp_path / "out.csv").read_text()


def test_messages_spell_them_out(model, caplog):
    logging.getLogger("dtn").warning("100%% of %s", LABEL)
    assert caplog.messages == [f"100% of {SPELLED}"]
    with pytest.raises(dtn.InputError) as raised:
        model.similar({"nobody": "b"})
    assert r"\x1b[31mwho" in str(raised.value) and str(raised.value).isprintable()


@given(st.text(st.characters(max_codepoint=0x17F)))
def test_only_control_characters_change(text):
    InertStream(out := io.BytesIO()).write(text.encode())
    shown = out.getvalue().decode()
    assert not [c for c in shown.replace("\r\n", "") if c not in "\t\n" and (c < " " or "~" < c < "\xa0")]
    assert shown == text or not text.isprintable()
