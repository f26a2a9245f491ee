"""One point of a scaling study: a pinned job, repeated on one number of processes."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

import numpy as np

from dtn import __version__
from dtn.errors import InputError, unknown
from dtn.fitting.fit import fitted
from dtn.fitting.meter import Meter
from dtn.fitting.options import Options, require_number
from dtn.kernels import jit
from dtn.parallel import launch, memory, subsets
from dtn.parallel.group import Group
from dtn.scaling.power_law import power_law
from dtn.scaling.results import FORMAT
from dtn.similarity.queries import Similarity
from dtn.similarity.timing import random_tucker

JOBS = ("fit", "similarity")
SAMPLES = 1 << 16


@dataclass(frozen=True)
class Study:
    """In a weak study, `shape`, `nnz`, `samples` and `pairs` are those of one process."""

    job: str
    weak: bool
    data: Sequence[str]
    read: dict[str, Any]
    shape: Sequence[int]
    nnz: int
    model: str | None
    rank: Any
    method: str
    samples: int | None
    sweeps: int
    pairs: int
    mode_growth: float  # on P processes, each mode is P ** this times as long
    sample_growth: float
    threads: int
    seed: int

    def __post_init__(self) -> None:
        if self.job not in JOBS:
            raise unknown("job", self.job, JOBS)
        for name in ("sweeps", "pairs", "threads", "nnz"):
            require_number(name, getattr(self, name), 1, whole=True)
        for name in ("mode_growth", "sample_growth"):
            require_number(name, getattr(self, name), 0, below=2)
        if self.data and (self.weak or self.job != "fit"):
            raise InputError("only a strong study of a fit takes a file; the others generate their input")
        if self.job == "similarity":
            require_number("the rank of a similarity study", self.rank, 1, whole=True)
            if len(set(self.shape)) > 1:
                raise InputError(f"a similarity study needs modes of one size, not {tuple(self.shape)}")
        elif (method := self.settings(1).parts).adaptive or method.direct:
            raise InputError(
                f"a study pins its method's sweeps, and {self.method} does not; "
                "choose als, leverage or product"
            )

    def grown(self, amount: int, processes: int, power: float = 1.0) -> int:
        return round(amount * processes**power) if self.weak else amount

    def settings(self, processes: int, sweeps: int | None = None) -> Options:
        given: dict[str, Any] = {name: getattr(self, name) for name in ("rank", "model", "method", "seed")}
        samples = self.samples or (SAMPLES if Options(**given).parts.sampler else None)
        samples = samples and self.grown(samples, processes, self.sample_growth)
        return Options(
            **given, samples=samples, max_sweeps=sweeps or self.sweeps, tol=0, threads=self.threads
        )


Repeat = Callable[[bool], dict[str, Any]]  # its argument says that the run only warms up


def _fits(study: Study, group: Group, read: Callable[..., Any]) -> tuple[dict[str, Any], Repeat]:
    if study.data:
        x = read(study.data, comm=group)
    else:
        shape = [study.grown(size, group.size, study.mode_growth) for size in study.shape]
        x = power_law(shape, study.grown(study.nnz, group.size), study.seed, group)

    def repeat(warming: bool) -> dict[str, Any]:
        run = fitted(x, study.settings(group.size, min(2, study.sweeps) if warming else None)).run
        assert run is not None and run.history
        seconds, received = run.seconds["sweeps"] / run.sweeps, run.history[-1].bytes
        return {"seconds": seconds, "bytes": received, "result": run.fit, "phases": run.phases}

    return {"shape": x.shape, "nnz": x.nnz, "samples": study.settings(group.size).samples}, repeat


def _queries(study: Study, group: Group) -> tuple[dict[str, Any], Repeat]:
    order, size, pairs = len(study.shape), study.shape[0], study.grown(study.pairs, group.size)
    model = random_tucker(study.rank, order, size, study.seed, group)
    keys = np.random.default_rng([study.seed, 3]).integers(size, size=(2, pairs, order - 1))

    def repeat(_: bool) -> dict[str, Any]:
        meter, model.summaries = Meter(group), None
        with meter.phase("prepare"):
            similarity = Similarity(model, range(order - 1))
        group.sum(0)  # so that all start together
        with meter.phase("queries"):
            total = float(similarity.pairs(keys[0], keys[1], "cosine").sum())
        phases = meter.spread()
        seconds, received = (phases["queries"][what][2] for what in ("seconds", "bytes"))
        return {"seconds": seconds, "bytes": received, "result": total, "phases": phases}

    return {"shape": study.shape, "pairs": pairs}, repeat


def point(study: Study, group: Group, repeats: int, read: Callable[..., Any]) -> dict[str, Any]:
    """A warm-up, which does the compiling, and then the repeats. Every process makes this call."""
    compiled = jit.seconds
    memory.forget_peak()
    size, repeat = _fits(study, group, read) if study.job == "fit" else _queries(study, group)
    repeat(True)
    runs = []
    for _ in range(repeats):
        memory.forget_peak()
        group.sum(0)
        runs.append(repeat(False))
    hosts, crowded = subsets.hosts_and_crowding(group)
    versions = {name: metadata.version(name) for name in ("numpy", "numba", "mpi4py")}
    return {
        "format": FORMAT,
        "study": asdict(study) | ({"model": study.settings(1).model} if study.job == "fit" else {}),
        "versions": {"dtn": __version__, "python": platform.python_version(), "mpi": launch.library()}
        | versions,
        "processes": group.size,
        "hosts": hosts,
        "oversubscribed": crowded,
        "size": size,
        "compile_seconds": group.max(jit.seconds - compiled),
        "runs": runs,
    }
