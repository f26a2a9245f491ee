from pathlib import Path

import pytest

PROGRAM = """
import sys
import numpy as np
from numba.core.dispatcher import Dispatcher
import dtn, dtn.cli
from dtn.kernels import sizes
from dtn.layouts.numbering import LARGE
from dtn.similarity import screening

def versions():
    modules = [module for name, module in sys.modules.items() if name.startswith("dtn.kernels.")]
    kernels = {item for module in modules for item in vars(module).values() if isinstance(item, Dispatcher)}
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

try:
    dtn.cli.main()
except SystemExit as end:
    assert not end.code
compiled = versions()

sys.path.append(SCRIPTS)
from virtual_cluster import simulate

coords = np.random.default_rng(0).zipf(1.1, (90_000, 2)) % (70_000, 500)
np.savetxt("x.tns", np.column_stack([coords + 1, np.ones(len(coords))]), "%d")

def job(group):
    x = dtn.read("x.tns", comm=group)
    for options in ({}, {"method": "leverage", "samples": 500, "dtype": "float32"}):
        dtn.fit(x, 2, max_sweeps=2, threads=1, **options).save("m.h5")

for factor in (1, 1000):
    with sizes.pretending(factor, 1000):
        simulate(job, 3)

# Widely spaced positions, in a tensor that counts as large though the sample of its slices does not.
x = dtn.SparseTensor(coords * 1000, np.random.default_rng(0).random(len(coords)), repeats="sum")
with sizes.pretending(LARGE // x.nnz + 1, 1000):
    for options in ({}, {"method": "leverage", "samples": 500}):
        dtn.fit(x, 2, max_sweeps=6, threads=1, **options)

factors = [np.random.default_rng(0).normal(size=(rows, 4)) for rows in (1 << 18, 4)]
screening.CODED_ENTRIES = 1  # however many threads share the rows
dtn.CP(None, factors).similar({0: 0})
assert len(compiled) > 30 and versions() == compiled, versions() - compiled
"""


@pytest.mark.slow
def test_a_job_on_several_processes_needs_no_other_kernel(run_dtn):
    program = PROGRAM.replace("SCRIPTS", repr(str(Path(__file__).parents[2] / "scripts")))
    assert "ready" in run_dtn("compile", "--rank", "2", "--order", "2", program=("-c", program)).stdout
