"""What every model can do. The work is done elsewhere, and imported when it is first asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from dtn.analysis.facts import facts_table
from dtn.api import labelled
from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.alignment import aligned, counted_entries, has_unknowns, on_group
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads
from dtn.storage.atomic import PathLike
from dtn.tensors.axes import LabelTable

if TYPE_CHECKING:
    from dtn.analysis.plots import Plot
    from dtn.similarity.queries import Similarity

Mode = str | int
Ranked = list[tuple[dict[str, str], float]]


class Model:
    """A factored tensor. If it is spread over processes, every process makes every call."""

    def __init__(self, factorization: Factorization) -> None:
        self.factorization = factorization
        self._prepared: Similarity | None = None

    @classmethod
    def _around(cls, factorization: Factorization) -> Self:
        model = object.__new__(cls)
        Model.__init__(model, factorization)
        return model

    @property
    def shape(self) -> tuple[int, ...]:
        return self.factorization.shape

    @property
    def modes(self) -> tuple[str, ...]:
        return self.factorization.modes

    @property
    def labels(self) -> LabelTable:
        """Every label, by the mode's name or number. Every process makes this call."""
        return self.factorization.labels

    @property
    def run(self) -> Record | None:
        """How the model was fitted; None if it was made elsewhere."""
        return self.factorization.run

    @property
    def expression(self) -> str:
        return self.factorization.network.expression

    @property
    def rank(self) -> Any:
        """The ranks, in the form that `dtn.fit` takes for this kind of model."""
        return dict(self.factorization.network.ranks)

    @property
    def cores(self) -> list[Array]:
        """Copies of the whole cores, in the expression's order. Every process makes this call."""
        return [self.factorization.whole(core) for core in range(len(self.factorization.cores))]

    def gather(self) -> Self:
        """The same model, whole and local on every process. Every process makes this call."""
        return self._around(self.factorization.gather())

    def norm(self) -> float:
        """The Frobenius norm, from the cores alone. Every process makes this call."""
        with threads.using(self.factorization.group.cores):
            return self.factorization.norm()

    def to_dense(self) -> Array:
        """Every entry; refused if they cannot fit in memory. Every process makes this call."""
        with threads.using(self.factorization.group.cores):
            return self.factorization.to_dense()

    def save(self, path: PathLike) -> None:
        """Write one HDF5 file; an earlier one stays whole if this fails. Every process makes this call."""
        from dtn.similarity.summaries import summarise
        from dtn.storage.factorizations import write_factorization
        from dtn.storage.hdf5 import writing

        model = self.factorization
        with threads.using(model.group.cores), writing(path, model.group, "model") as root:
            write_factorization(root, model, model.summaries or summarise(model))

    def export(self, path: PathLike) -> None:
        """Write the model in the format that the name ends in. Every process makes this call."""
        from dtn.api import exchange

        exchange.export(self, path)

    def to_tensorly(self) -> Any:
        """The model as TensorLy's own type. Every process makes this call."""
        from dtn.api import exchange

        return exchange.to_tensorly(self)

    def to_pyttb(self) -> Any:
        """The model as pyttb's ktensor or ttensor. Every process makes this call."""
        from dtn.api import exchange

        return exchange.to_pyttb(self)

    def to_frames(self) -> dict[str, Any]:
        """A pandas DataFrame for each mode, indexed by label. Every process makes this call."""
        from dtn.api import exchange

        return exchange.to_frames(self)

    def predict(self, coords: Any, *, unknown: str = "error") -> Array:
        """The values at (count, order) positions, or at labels: {mode: labels}, or a table with the modes.

        An unknown label is refused; with `unknown="empty"` its value is NaN.
        Every process makes this call, and may pass different coordinates.
        """
        with threads.using(self.factorization.group.cores):
            return labelled.predict(self.factorization, coords, unknown)

    def recommend(self, query: Mapping[Any, Any], mode: Mode, top: int = 10, *, seen: Any = None) -> Ranked:
        """The labels of `mode` with the largest values at {mode: label}, averaged over the other modes.

        Labels at which the tensor `seen` has an entry for the query are left out.
        Every process makes this call.
        """
        from dtn.analysis.recommendations import recommend

        seen = None if seen is None else self._tensor(seen)
        with threads.using(self.factorization.group.cores):
            return recommend(self.factorization, labelled.binned(self.factorization, query), mode, top, seen)

    def similarity(self, *modes: Mode) -> "Similarity":
        """Prepare to compare the substructures that have these modes fixed. Every process makes this call."""
        from dtn.similarity.queries import Similarity

        if not self._prepared or self._prepared.numbers != tuple(map(self.factorization.mode_number, modes)):
            self._prepared = Similarity(self.factorization, modes)
        return self._prepared

    def similar(
        self, query: Mapping[Any, Any], top: int = 10, measure: str | None = None, same: Sequence[Mode] = ()
    ) -> Ranked:
        """The substructures most like {mode: label, ...}, with the query's own label in the modes `same`.

        Every process makes this call.
        """
        from dtn.similarity.queries import similar

        query = labelled.binned(self.factorization, query)
        return similar(self.factorization, query, top, measure, same, self.similarity)

    def _tensor(self, x: Any) -> Any:
        from dtn.io.objects import as_tensor

        return as_tensor(x, self.factorization.group)

    def score(self, x: Any) -> float:
        """The fit, 1 - ‖x - model‖ / ‖x‖, over x's own labels. Every process makes this call.

        For a model fitted with `missing=True`, only the known entries of x count.
        """
        from dtn.analysis.residuals import fit_over_stored
        from dtn.fitting.scoring import score

        x = counted_entries(self.factorization, self._tensor(x))
        with threads.using(x.group.cores):
            return (fit_over_stored if has_unknowns(self.factorization) else score)(
                aligned(self.factorization, x), x
            )

    def project(self, x: Any, mode: Mode) -> Self:
        """A new model, extended by x's new labels in one mode, the rest held fixed.

        Every process makes this call.
        """
        from dtn.fitting.projection import project

        x, number = self._tensor(x), self.factorization.mode_number(mode)
        with threads.using(x.group.cores):
            return self._around(project(on_group(self.factorization, x.group), x, number))

    def anomalies(
        self, x: Any, mode: Mode | None = None, top: int = 10, *, by: str = "absolute"
    ) -> list[Record]:
        """The slices of `mode` or, without one, the entries of x that the model explains worst.

        Each has a `key` of labels, its `data`, `model` and `residual` (norms, for a slice), the `relative`
        residual, and its `score` by "absolute" or "relative". Every process makes this call.
        """
        from dtn.analysis.anomalies import anomalies

        return anomalies(self.factorization, self._tensor(x), mode, top, by)

    def report(
        self, path: PathLike, *, title: str = "dtn report", components: int = 50, top: int = 8
    ) -> None:
        """Write one HTML page on the run and the components. Every process makes this call."""
        from dtn.analysis.report import write_report

        write_report(self.factorization, self.rank, path, title, components, top)

    def plot_convergence(self) -> "Plot":
        """A Matplotlib figure of the fit by sweep."""
        from dtn.analysis import plots

        return plots.convergence(self.run)

    def plot_phases(self) -> "Plot":
        """A Matplotlib figure of the run's seconds by phase."""
        from dtn.analysis import plots

        return plots.phases(self.run)

    def plot_component(self, component: int, top: int = 10) -> "Plot":
        """A Matplotlib figure of one component, counted from 0. Every process makes this call."""
        from dtn.analysis import components, plots

        if component < 0 or not (
            found := components.components(self.factorization, slice(component, component + 1), top)
        ):
            raise InputError(f"the model has no component {component}; they count from 0")
        return plots.component(found[0])

    def __repr__(self) -> str:
        sizes = ", ".join(f"{axis.name}={axis.size}" for axis in self.factorization.axes)
        fit = f", fit {self.run['fit']:.4f}" if self.run and self.run.get("fit") is not None else ""
        return f"<dtn.{type(self).__name__} of ({sizes}), rank {self.rank}{fit}>"

    def _repr_html_(self) -> str:
        return facts_table(self.factorization, self.rank)
