"""`dtn info`: what a tensor or model file holds."""

import math
from typing import Annotated, Any

import typer

from dtn.cli import reading
from dtn.cli.convert import model_in
from dtn.cli.output import Json, print_json, print_table
from dtn.errors import InputError
from dtn.parallel import launch
from dtn.parallel.memory import format_bytes
from dtn.tensors.dense import DenseTensor
from dtn.tensors.statistics import describe

_SHOWN_OF_RUN = (
    "loss",
    "target",
    "method",
    "fit",
    "fit_is_exact",
    "sweeps",
    "stop",
    "seed",
    "processes",
    "threads",
)


def _has_few_values(x: Any) -> bool:
    """Whether a sample of a sparse tensor's values repeats as counts or ratings do, which a fit packs."""
    sample = x.values[:: 1 + len(x.values) // 4096]
    return not x.group.any(len(set(sample.tolist())) > 2048)


def _of_tensor(x: Any, rank: int | None, processes: int) -> dict[str, Any]:
    facts = describe(x)
    if rank is None:
        return facts
    from dtn.fitting.costs import fit_memory

    dense = isinstance(x, DenseTensor)
    sizes = x.shape if dense else [mode["size"] - mode["empty"] for mode in facts["slices"]]
    needed = fit_memory(sizes, x.nnz, rank, processes, dense, not dense and _has_few_values(x))
    return {**facts, "fit_memory": {"rank": rank, "processes": processes, "bytes_per_process": needed}}


def _of_model(model: Any) -> dict[str, Any]:
    held = model.factorization
    spread = sum(core.values.size for core in held.cores if core.positions is not None)
    whole = sum(core.values.size for core in held.cores if core.positions is None)
    return {
        "content": "model",
        "model": held.kind,
        "expression": model.expression,
        "rank": model.rank,
        "shape": model.shape,
        "modes": model.modes,
        "parameters": held.group.sum(spread) + whole,
        "norm": model.norm(),
        **({"weights": model.weights} if held.kind == "cp" else {}),
        "run": model.run,
    }


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, float):
        return f"{value:,.10g}" if math.isfinite(value) else str(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _show(facts: dict[str, Any]) -> None:
    slices, run, memory = (facts.pop(name, None) for name in ("slices", "run", "fit_memory"))
    facts["shape"] = " x ".join(map(str, facts["shape"]))
    if "density" in facts:
        facts["density"] = f"{facts['density']:.3g}"
    if "weights" in facts:
        shown = [f"{weight:.4g}" for weight in facts["weights"][:8]]
        facts["weights"] = [*shown, "..."] if facts["rank"] > 8 else shown
    facts |= {name: run[name] for name in _SHOWN_OF_RUN if run and run.get(name) is not None}
    if memory:
        where = f"for rank {memory['rank']}, on each of {memory['processes']} processes"
        facts["fit memory"] = f"{format_bytes(memory['bytes_per_process'])} {where}"
    first, *rows = ([name.replace("_", " "), _text(value)] for name, value in facts.items())
    print_table(first, rows)
    if slices:
        print()
        print_table([name.replace("_", " ") for name in slices[0]], (list(mode.values()) for mode in slices))


@reading.with_options
def command(
    data: reading.Data,
    rank: Annotated[
        int | None, typer.Option(min=1, help="Estimate the memory of a CP fit of this rank.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="The processes of that fit; 1 by default.")
    ] = None,
    json: Json = False,
    *,
    read: reading.Reader,
) -> None:
    """Say what a tensor or model file holds.

    A mode's skew is the nonzeros of its heaviest slice, over the mean of its occupied slices.
    """
    if processes and not rank:
        raise InputError("--processes needs --rank: together they ask for the memory of a fit")
    model = model_in(data, read, launch.world())
    if model is not None and rank:
        raise InputError(f"{data[0]} holds a model; --rank asks about a fit of a tensor")
    facts = _of_tensor(read(data), rank, processes or 1) if model is None else _of_model(model)
    print_json(facts) if json else _show(facts)
