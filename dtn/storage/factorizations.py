"""A factorization in an HDF5 group. docs/model-file.md gives the layout."""

from collections.abc import Sequence
from dataclasses import asdict

from dtn import __version__
from dtn.arrays import Array
from dtn.networks.alignment import on_group, own_range
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization, Record
from dtn.networks.network import NAMED_MODELS, Network
from dtn.networks.objective import FittedObjective
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.storage.axes import read_axes, write_axes
from dtn.storage.hdf5 import Reader, Writer, expect
from dtn.tensors.axes import Axis


def _write_core(node: Writer, core: Core) -> None:
    core = core.in_order(node.group)
    if core.positions is None:
        node.rows("values", core.values[node.group.span(len(core.values))])
    else:
        node.rows("values", core.values)
        node.rows("positions", core.positions)


def write_factorization(
    node: Writer, model: Factorization, summaries: Sequence[Array] | None = None, with_axes: bool = True
) -> None:
    """`summaries` are the cores' preprocessing for similarity. Every process makes this call."""
    network = model.network
    structure = {"kind": model.kind, "expression": network.expression, "ranks": network.ranks}
    provenance = {"written_by": f"dtn {__version__}", "objective": asdict(model.objective), "run": model.run}
    node.record(structure | provenance)
    if with_axes:
        write_axes(node, model.axes)
    for number, core in enumerate(model.cores):
        child = node.child(f"cores/{number}")
        _write_core(child, core)
        if summaries is not None:
            child.array("summary", summaries[number])
    if model.explained is not None:
        write_slice_numbers(node, "explained", model.explained)


def _read_core(node: Reader, sizes: list[int], bond_shape: Sequence[int]) -> Core:
    """A core with rows is read as it is used. One without is read now, since every query needs all of it."""
    values = node.lazy_array("values") if sizes else node.array("values")
    positions = node.lazy_array("positions") if sizes else None
    name = node.node.name
    if positions is not None:
        expect(positions.dtype == "int64" and positions.ndim == 1, f"{name} has bad positions")
        expect(not len(positions) or 0 <= positions[0] <= positions[-1] < sizes[0], "a row is out of range")
        sizes = [len(positions), *sizes[1:]]
    shape = (*sizes, *bond_shape)
    expect(values.shape == shape, f"{name} has the shape {values.shape}, not {shape}")
    expect(values.dtype.kind == "f", f"{name} has the type {values.dtype}")
    return Core(values, positions)


def write_slice_numbers(node: Writer, name: str, numbers: Sequence[Core]) -> None:
    """One float for each slice of each mode. Every process makes this call.

    A mode's numbers are a `Core` whose values have one axis, so slices that it leaves out read as 0.
    """
    for mode, core in enumerate(numbers):
        _write_core(node.child(f"{name}/{mode}"), core)


def read_slice_numbers(node: Reader, name: str, axes: Sequence[Axis], group: Group) -> list[Core] | None:
    """What `write_slice_numbers` wrote, with a range of each mode on each process; None if it is absent."""
    if name not in node:
        return None
    children = [node.among(group).child(f"{name}/{mode}") for mode in range(len(axes))]
    whole = [_read_core(child, [axis.size], ()) for child, axis in zip(children, axes, strict=True)]
    return whole if group.size == 1 else [own_range(core, group) for core in whole]


def read_factorization(node: Reader, group: Group, axes: Sequence[Axis] | None = None) -> Factorization:
    """Each process takes a range of each core's rows. Put it inside `group.agreed()`.

    `axes` stand in for those of a factorization that was written without them.
    """
    node = node.among(group)
    facts, axes = node.record(object_hook=Record), tuple(axes or read_axes(node))
    inputs, output = facts.expression.split("->")
    network = Network(tuple(inputs.split(",")), output, dict(facts.ranks))
    expect(facts.kind in (*NAMED_MODELS, "network"), f"it holds an unknown model, {facts.kind!r}")
    expect(len(axes) == len(output), f"it has {len(axes)} modes, not {len(output)}")
    children = [node.child(f"cores/{number}") for number in range(len(network.terms))]
    cores = [
        _read_core(child, [axes[n].size for n in network.modes(k)], network.bond_shape(network.bonds(k)))
        for k, child in enumerate(children)
    ]
    objective = FittedObjective.from_record(facts.get("objective") or facts.run or {})
    model = Factorization(facts.kind, network, cores, axes, local(), facts.run, objective)
    if all("summary" in child for child in children):
        model.summaries = [child.array("summary") for child in children]
    model = on_group(model, group)
    model.explained = read_slice_numbers(node, "explained", axes, group)
    return model
