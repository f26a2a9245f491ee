import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from dtn.kernels import jit

@jit.kernel
def double(x):
    return 2 * x

@jit.kernel
def odd(x):
    return double(x) + 1

jit.on_first_compile.append(lambda: print("compiling", file=sys.stderr))
calls = [(odd, 1), (double, 1), (odd, 1.0), (double, 1.0)][:: int(sys.argv[1])]
assert sum(kernel(x) for kernel, x in calls) == 10 and jit.seconds > 0
print(sum(sum(kernel.stats.cache_misses.values()) for kernel in (odd, double)))
"""


def compilations(folder, processes, **environment):
    """Half of the processes want the kernels in the opposite order."""
    (folder / "program.py").write_text(PROGRAM)
    environment = {**{k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}, **environment}
    options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    started = [
        subprocess.Popen([sys.executable, "program.py", str((-1) ** n)], text=True, **options)
        for n in range(processes)
    ]
    outputs = [process.communicate(timeout=120) for process in started]
    assert not any(process.returncode for process in started), outputs
    return sum(int(out) for out, _ in outputs), "".join(err for _, err in outputs)


def test_processes_share_the_compiling(tmp_path):
    count, said = compilations(tmp_path, 4)
    assert count == 4 and "compiling" in said
    assert compilations(tmp_path, 1) == (0, "")


@pytest.mark.slow
def test_with_no_writable_installation_or_home_a_private_folder_serves(tmp_path):
    # Files in the folders' places stop root too, unlike permissions.
    (tmp_path / "__pycache__").touch()
    nowhere = str(tmp_path / "program.py" / "home")
    environment = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "TMPDIR": str(tmp_path)}
    assert [compilations(tmp_path, 1, **environment)[0] for _ in range(2)] == [4, 0]
    (tmp_path / f"dtn-kernels-{os.getuid()}").chmod(0o777)
    assert compilations(tmp_path, 1, **environment)[0] == 4  # others could have put code there


@pytest.mark.slow
def test_a_change_in_what_a_kernel_imports_compiles_it_again_and_no_other(tmp_path):
    header = "from dtn.kernels.jit import kernel\n"
    sources = {
        "__init__": "",
        "constants": "STEP = 1\n",
        "helpers": f"{header}from toy.constants import (\n    STEP,\n)\nstep = kernel(lambda x: x + STEP)\n",
        "user": f"{header}from toy import helpers\nrun = kernel(lambda x: helpers.step(x))\n",
        "other": f"{header}run = kernel(lambda x: x)\n",
    }
    (tmp_path / "toy").mkdir()
    for name, source in sources.items():
        (tmp_path / f"toy/{name}.py").write_text(source)
    program = "from toy import user, other; print(user.run(0), other.run(0), len(other.run.stats.cache_hits))"

    def run():
        return subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, text=True).split()

    assert run() == ["1", "0", "0"]
    (tmp_path / "toy/constants.py").write_text("STEP = 2\n")
    assert run() == ["2", "0", "1"]


def test_loading_takes_no_lock_and_leaves_the_compiler_unloaded(tmp_path):
    (tmp_path / "program.py").write_text("""import sys, numpy as np
from dtn.kernels.jit import kernel
ones = kernel(lambda n: np.ones(n))
print(ones(3).sum(), "numba.np.polynomial.polynomial_core" in sys.modules)""")
    command, options = [sys.executable, "program.py"], {"env": os.environ | {"NUMBA_CACHE_DIR": "."}}
    assert subprocess.check_output(command, cwd=tmp_path, **options).split() == [b"3.0", b"True"]
    (lock,) = tmp_path.rglob("*.lock")
    lock.unlink()
    assert subprocess.check_output(command, cwd=tmp_path, **options).split() == [b"3.0", b"False"]
    assert not lock.exists()
