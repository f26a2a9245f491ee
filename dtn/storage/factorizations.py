"""A factorization in an HDF5 group. docs/model-file.md gives the layout."""

from collections.abc import Sequence
from dataclasses import asdict

from dtn import __version__
from dtn.arrays import Array
from dtn.networks.alignment import on_group
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization, Record
from dtn.networks.network import NAMED_MODELS, Network
from dtn.networks.objective import FittedObjective
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.storage.axes import read_axes, write_axes
from dtn.storage.hdf5 import Reader, Writer, expect
from dtn.tensors.axes import Axis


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
        child, core = node.child(f"cores/{number}"), core.in_order(model.group)
        if core.positions is None:
            child.array("values", core.values)
        else:
            child.rows("values", core.values)
            child.rows("positions", core.positions)
        if summaries is not None:
            child.array("summary", summaries[number])


def _read_core(node: Reader, network: Network, number: int, axes: Sequence[Axis]) -> Core:
    values, sizes = node.array("values"), [axes[mode].size for mode in network.modes(number)]
    positions = node.array("positions") if sizes else None
    if positions is not None:
        expect(positions.dtype == "int64" and positions.ndim == 1, f"core {number} has bad positions")
        expect(not len(positions) or 0 <= positions[0] <= positions[-1] < sizes[0], "a row is out of range")
        sizes[0] = len(positions)
    shape = (*sizes, *network.bond_shape(network.bonds(number)))
    expect(values.shape == shape, f"core {number} has the shape {values.shape}, not {shape}")
    expect(values.dtype.kind == "f", f"core {number} has the type {values.dtype}")
    return Core(values, positions)


def read_factorization(node: Reader, group: Group, axes: Sequence[Axis] | None = None) -> Factorization:
    """Each process takes a range of each core's rows. Not collective.

    `axes` stand in for those of a factorization that was written without them.
    """
    facts, axes = node.record(object_hook=Record), tuple(axes or read_axes(node))
    inputs, output = facts.expression.split("->")
    network = Network(tuple(inputs.split(",")), output, dict(facts.ranks))
    expect(facts.kind in (*NAMED_MODELS, "network"), f"it holds an unknown model, {facts.kind!r}")
    expect(len(axes) == len(output), f"it has {len(axes)} modes, not {len(output)}")
    children = [node.child(f"cores/{number}") for number in range(len(network.terms))]
    cores = [_read_core(child, network, number, axes) for number, child in enumerate(children)]
    objective = FittedObjective.from_record(facts.get("objective") or facts.run or {})
    model = Factorization(facts.kind, network, cores, axes, local(), facts.run, objective)
    if all("summary" in child for child in children):
        model.summaries = [child.array("summary") for child in children]
    return on_group(model, group)
