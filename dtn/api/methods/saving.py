"""A model written to a file, or handed to another library."""

from typing import Any

from dtn.api.base import ModelBase
from dtn.storage.atomic import PathLike


class Saving(ModelBase):
    def save(self, path: PathLike) -> None:
        """Write one HDF5 file; an earlier one stays whole if this fails. Every process makes this call.

        >>> model.save("sales.h5")
        >>> dtn.load("sales.h5").labels == model.labels
        True
        """
        from dtn.similarity.summaries import summarise
        from dtn.storage.factorizations import write_factorization
        from dtn.storage.hdf5 import writing

        model = self.factorization
        with self._threads(), writing(path, model.group, "model") as root:
            write_factorization(root, model, model.summaries or summarise(model))

    def export(self, path: PathLike) -> None:
        """Write the model in the format that the name ends in. Every process makes this call.

        >>> model.export("sales.npz")
        >>> np.load("sales.npz")["factor0"].shape
        (3, 2)
        """
        from dtn.api import exporting

        exporting.export(self, path)

    def to_tensorly(self) -> Any:
        """The model as TensorLy's own type. Every process makes this call.

        >>> model.to_tensorly().to_tensor().shape
        (3, 3, 2)
        """
        from dtn.api import exporting

        return exporting.to_tensorly(self)

    def to_pyttb(self) -> Any:
        """The model as pyttb's ktensor or ttensor. Every process makes this call.

        >>> model.to_pyttb().ncomponents
        2
        """
        from dtn.api import exporting

        return exporting.to_pyttb(self)

    def to_frames(self) -> dict[str, Any]:
        """A pandas DataFrame for each mode, indexed by label. Every process makes this call.

        >>> list(model.to_frames()["shop"].index)
        ['beach', 'north', 'south']
        """
        from dtn.api import exporting

        return exporting.to_frames(self)
