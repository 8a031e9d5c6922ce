"""The description of one measurement: its name, preconditions, function and properties."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lightning_perceptra.arrays import Array
from lightning_perceptra.metrics.members import MetricInputs


class Precondition(NamedTuple):
    """A precondition of a measurement.

    Attributes:
        what: Completes the sentence "it needs …".
        holds: Tests it for all members at once, or for each. It computes nothing expensive.
    """

    what: str
    holds: Callable[[MetricInputs], ArrayLike]


class Cost(Enum):
    """The kind of work in a measurement, which decides on which thread and when it may run."""

    FIT_THREAD = auto()  # calls a back end or the user's code, so it stays on the fit's thread
    WEIGHTS = auto()  # NumPy arithmetic on the weights, which any thread can do
    WEIGHTS_ON_DEVICE = auto()  # the same, but computed on the GPU if the weights are there
    SYMMETRY = auto()  # like WEIGHTS where there is a closed form, and otherwise calls a back end
    DERIVATIVES = auto()  # like WEIGHTS, with passes over the training sample
    SOLVER = auto()  # needs an optimum, which can take far longer than a small fit


@dataclass(frozen=True, eq=False)
class Measurement:
    """One column, or with a name such as `weight_norm_L` a family of columns.

    Attributes:
        name: The column's name.
        meaning: Its definition, for the manual.
        function: Returns the values [P] of P members; for a family, those of each column by name.
        needs: The preconditions.
        cost: The kind of work that it is.
        mixes_samples: Whether one call handles two-layer members that have different samples.
        higher_is_better: If so, a diverged member counts as −∞ in summaries, and otherwise as +∞.
        headline: Whether summaries and default figures show it.
        always_reported: Whether the results have its column even if that is empty.
        audited: Whether `audit` reports it.
        logarithmic: Whether figures give it a logarithmic axis.
        undefined: Why a member has no value although the preconditions hold.
        words: What sentences and axes call it, if that is not its name with spaces.
    """

    name: str
    meaning: str
    function: Callable[[MetricInputs], Array | Mapping[str, Array]]
    needs: Sequence[Precondition] = ()
    cost: Cost = Cost.FIT_THREAD
    mixes_samples: bool = False
    higher_is_better: bool = False
    headline: bool = False
    always_reported: bool = False
    audited: bool = False
    logarithmic: bool = True
    undefined: str = "overflows float64"
    words: str = ""

    def find_unmet_precondition(self, members: MetricInputs) -> str | None:
        """Return the first precondition that none of `members` meets, as a reason, or None."""
        for need in self.needs:
            if not np.any(need.holds(members)):
                return f"needs {need.what}"
        return None

    def of(self, members: MetricInputs) -> Mapping[str, Array]:
        """Compute its columns by name. There are none if it does not apply."""
        if self.find_unmet_precondition(members):
            return {}
        members.reasons = {}
        with np.errstate(all="ignore"):
            values = self.function(members)
        return values if isinstance(values, Mapping) else {self.name: values}
