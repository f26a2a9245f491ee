"""A model shown to a reader: as a page, a figure, or a line of text."""

from typing import TYPE_CHECKING

from dtn.analysis.facts import facts_table
from dtn.api.base import ModelBase
from dtn.errors import InputError
from dtn.storage.atomic import PathLike

if TYPE_CHECKING:
    from dtn.analysis.plots import Plot


class Reporting(ModelBase):
    def report(
        self, path: PathLike, *, title: str = "dtn report", components: int = 50, top: int = 8
    ) -> None:
        """Write one HTML page on the run and the components. Every process makes this call.

        >>> model.report("sales.html", title="Sales by season")
        >>> "Sales by season" in Path("sales.html").read_text("utf-8")
        True
        """
        from dtn.analysis.report import write_report

        write_report(self.factorization, self.rank, path, title, components, top)

    def plot_convergence(self) -> "Plot":
        """A Matplotlib figure of the fit by sweep.

        >>> model.plot_convergence().savefig("fit.svg")
        """
        from dtn.analysis import plots

        return plots.convergence(self.run)

    def plot_phases(self) -> "Plot":
        """A Matplotlib figure of the run's seconds by phase.

        >>> model.plot_phases().savefig("phases.svg")
        """
        from dtn.analysis import plots

        return plots.phases(self.run)

    def plot_component(self, component: int, top: int = 10) -> "Plot":
        """A Matplotlib figure of one component, counted from 0. Every process makes this call.

        >>> model.plot_component(0, top=3).savefig("component.svg")
        """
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
