"""What every model can do. Each topic's methods are in a file of `methods`."""

from dtn.api.methods.algebra import Algebra
from dtn.api.methods.arrays import Arrays
from dtn.api.methods.comparing import Comparing
from dtn.api.methods.new_data import NewData
from dtn.api.methods.predicting import Predicting
from dtn.api.methods.reporting import Reporting
from dtn.api.methods.saving import Saving


class Model(Algebra, Arrays, Comparing, NewData, Predicting, Reporting, Saving):
    """A factored tensor, and the base of `CP`, `Tucker` and the other kinds.

    If it is spread over processes, every process makes every call.

    >>> isinstance(dtn.fit(x, rank=2, model="tucker"), dtn.Model)
    True
    """
