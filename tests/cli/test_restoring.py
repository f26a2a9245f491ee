import numpy as np
from small_models import small_model


def test_a_window_of_a_model_is_restored(run_dtn, tmp_path):
    model, dense = small_model("tucker")
    model.save(tmp_path / "model.h5")
    window = ["--select", "who=bo..di", "--select", "what=7", "--select", "when=f", "--select", "when=a..b"]
    run_dtn("convert", "model.h5", "window.npy", *window)
    np.testing.assert_allclose(np.load(tmp_path / "window.npy"), dense[1:4, 1][:, [5, 0, 1]])
