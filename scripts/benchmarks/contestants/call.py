"""Call one contestant and write its answer: call.py MODULE.FUNCTION JSON-ARGUMENTS ANSWER-FILE."""

import json
import platform
import sys
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

PACKAGES = ("dtn", "numpy", "scipy", "numba", "mpi4py", "pyttb", "tensorly", "pygenten")

if __name__ == "__main__":
    function, arguments, path = sys.argv[1:]
    answer = resolve_name(function)(**json.loads(arguments))
    if answer is not None:  # Under MPI, only process 0 answers.
        side = "dtn" if "dtn" in sys.modules else "peers"
        versions = {name: metadata.version(name) for name in PACKAGES if name in sys.modules}
        versions["python"] = platform.python_version()
        answer["versions"] = {f"{name} ({side})": version for name, version in versions.items()}
        Path(path).write_text(json.dumps(answer))
