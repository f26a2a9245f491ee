"""One point of a scaling study: a pinned job, repeated on one number of processes."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from typing import Any

import numpy as np

from dtn import __version__
from dtn.errors import InputError, require_number, unknown
from dtn.fitting.fit import fitted
from dtn.fitting.meter import Meter
from dtn.fitting.options import Options
from dtn.kernels import jit
from dtn.parallel import launch, memory, subsets
from dtn.parallel.group import Group
from dtn.scaling.power_law import power_law
from dtn.scaling.random_tucker import random_tucker
from dtn.scaling.results import FORMAT
from dtn.scaling.smooth import smooth
from dtn.similarity.queries import Similarity

JOBS = ("fit", "similarity")
SAMPLES = 1 << 16
SWEEPS = 10


@dataclass(frozen=True)
class Study:
    """In a weak study, `shape`, `nnz`, `samples` and `pairs` are those of one process."""

    job: str
    weak: bool
    data: Sequence[str]
    read: dict[str, Any]
    shape: Sequence[int]
    nnz: int
    dense: bool
    model: str | None
    rank: Any
    error: float | None
    method: str
    samples: int | None
    sweeps: int | None
    pairs: int
    mode_growth: float  # on P processes, each mode is P ** this times as long
    sample_growth: float
    threads: int
    seed: int

    def __post_init__(self) -> None:
        if self.job not in JOBS:
            raise unknown("job", self.job, JOBS)
        for name in ("pairs", "threads", "nnz", *["sweeps"] * (self.sweeps is not None)):
            require_number(name, getattr(self, name), 1, whole=True)
        for name in ("mode_growth", "sample_growth"):
            require_number(name, getattr(self, name), 0, below=2)
        if self.data and (self.weak or self.job != "fit"):
            raise InputError("only a strong study of a fit takes a file; the others generate their input")
        if self.dense and self.data:
            raise InputError("--dense generates a tensor, so it takes no file")
        if self.job == "similarity":
            if self.dense or self.error is not None:
                raise InputError("--dense and --error apply only to a fit")
            require_number("the rank of a similarity study", self.rank, 1, whole=True)
            if len(set(self.shape)) > 1:
                raise InputError(f"a similarity study needs modes of one size, not {tuple(self.shape)}")
        else:
            self.options(1)  # which refuses what a fit would

    def _asked(self) -> Options:
        given = {name: getattr(self, name) for name in ("rank", "error", "model", "method", "samples")}
        return Options(**given, seed=self.seed, threads=self.threads)

    @property
    def unit(self) -> str:
        """What is timed. Where the method chooses its own sweeps, or has none, it is the whole fit."""
        if self.job == "similarity":
            return "batch"
        method = self._asked().parts
        return "fit" if method.adaptive or method.direct or self.error is not None else "sweep"

    def grown(self, amount: int, processes: int, power: float = 1.0) -> int:
        return round(amount * processes**power) if self.weak else amount

    def options(self, processes: int) -> Options:
        options = self._asked()
        if self.unit == "sweep":
            samples = self.samples or (SAMPLES if options.parts.sampler else None)
            options = replace(options, samples=samples, max_sweeps=SWEEPS, tol=0)
        samples = options.samples and self.grown(options.samples, processes, self.sample_growth)
        return replace(options, samples=samples, max_sweeps=self.sweeps or options.max_sweeps)

    def described(self) -> dict[str, Any]:
        """For a point's file."""
        if self.job == "similarity":
            return asdict(self) | {"unit": self.unit}
        options = self.options(1)
        sweeps = options.max_sweeps if self.unit == "sweep" else self.sweeps
        return asdict(self) | {"unit": self.unit, "model": options.model, "sweeps": sweeps}


Repeat = Callable[[bool], dict[str, Any]]  # its argument says that the run only warms up


def _figures(phase: dict[str, list[float]], units: int = 1) -> dict[str, Any]:
    """Of one unit of a phase: the largest seconds, bytes and calls, and the mean seconds in MPI."""
    largest = {what: phase[what][2] / units for what in ("seconds", "bytes", "calls")}
    return largest | {"waiting": phase["waiting"][1] / units}


def _tensor(study: Study, group: Group, read: Callable[..., Any]) -> Any:
    if study.data:
        return read(study.data, comm=group)
    shape = [study.grown(size, group.size, study.mode_growth) for size in study.shape]
    if study.dense:
        return smooth(shape, study.seed, group)
    return power_law(shape, study.grown(study.nnz, group.size), study.seed, group)


def _fits(study: Study, group: Group, read: Callable[..., Any]) -> tuple[dict[str, Any], Repeat]:
    x, options = _tensor(study, group, read), study.options(group.size)

    def repeat(warming: bool) -> dict[str, Any]:
        meter, brief = Meter(group), warming and study.unit == "sweep"
        with meter.phase("fit"):
            run = fitted(x, replace(options, max_sweeps=min(2, options.max_sweeps)) if brief else options).run
        assert run is not None
        if study.unit == "sweep":
            figures = _figures(run.phases["sweeps"], run.sweeps) | {"bytes": run.history[-1].bytes}
        else:
            figures = _figures(meter.spread()["fit"])
        return figures | {"result": run.fit, "sweeps": run.sweeps, "phases": run.phases}

    return {"shape": x.shape, "nnz": x.nnz, "samples": options.samples}, repeat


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
        return _figures(phases["queries"]) | {"result": total, "phases": phases}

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
        "study": study.described(),
        "versions": {"dtn": __version__, "python": platform.python_version(), "mpi": launch.library()}
        | versions,
        "processes": group.size,
        "hosts": hosts,
        "oversubscribed": crowded,
        "size": size,
        "compile_seconds": group.max(jit.seconds - compiled),
        "runs": runs,
    }
