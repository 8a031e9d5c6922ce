"""torchmetrics classes that look at networks, and not at predictions."""

import numbers
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from lightning_perceptra.arrays import Array, finite_points
from lightning_perceptra.configured import Configured
from lightning_perceptra.errors import PerceptraError, check_count, check_number
from lightning_perceptra.metrics.catalogue import SECTIONS
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.metrics.members import Context, MetricInputs
from lightning_perceptra.plugins import call_by_name
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.piecewise import PiecewiseLinear


class NetworkMetric(Configured, Metric):
    """`update` takes members; `compute` gives each measurement as a float64 tensor [members].

    Nothing is averaged, over members or over ranks, and a NaN stays a NaN.

    Args:
        x: The training inputs, [n, d] or [n].
    """

    full_state_update = False
    rows: list[torch.Tensor]

    def __init__(self, x: Any) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.x: Array = finite_points(x)
        self._names: list[str] = []
        self.add_state("rows", [])
        # A MetricCollection computes metrics with equal states only once, whatever their inputs.
        self.add_state(f"unique_{uuid.uuid4().hex}", [], persistent=False)

    def measure(self, networks: DeepNetwork) -> Mapping[str, Array]:
        """Each measurement [P] of a population [P, ...]."""
        raise NotImplementedError

    def update(self, networks: DeepNetwork | Perceptron) -> None:
        if isinstance(networks, Perceptron):
            networks = DeepNetwork.from_perceptron(networks)
        with np.errstate(all="ignore"):
            values = self.measure(networks if networks.weights[0].ndim == 3 else networks[None])
        self._names = list(values)
        self.rows.append(torch.from_numpy(np.array(list(values.values()), dtype=np.float64)))

    def compute(self) -> dict[str, torch.Tensor]:
        return dict(zip(self._names, torch.cat(self.rows, dim=-1), strict=True))

    def of(self, members: MetricInputs) -> dict[str, Array]:
        """Its columns, as a run records those of the catalogue."""
        self.reset()
        self.update(members.user_networks)
        return {name: values.numpy() for name, values in self.compute().items()}


class _SectionMetric(NetworkMetric):
    """What applies of one section of the catalogue."""

    section: str

    def measure(self, networks: DeepNetwork) -> Mapping[str, Array]:
        if networks.inputs is not None and networks.inputs.varies:
            rows = [
                self.measure(networks[index][None]) for index in range(len(networks.weights[0]))
            ]
            return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        x = self.x if networks.inputs is None else networks.inputs(self.x)
        model: Any = {"activation": networks.activation, "skip": networks.skip is not None}
        context = Context(networks.dim, len(networks.widths), x, **model, **self._options())
        members, entries = MetricInputs.of(networks.as_trained(), context), SECTIONS[self.section]
        check_applies(type(self).__name__, entries, members)
        return {name: values for entry in entries for name, values in entry.of(members).items()}

    def _options(self) -> dict[str, Any]:
        return {}


def check_applies(who: str, entries: Sequence[Measurement], members: MetricInputs) -> None:
    if all(reasons := [entry.find_unmet_precondition(members) for entry in entries]):
        raise PerceptraError(f"{who} has nothing to measure, as it {reasons[0]}: drop it.")


class SeminormMetric(_SectionMetric):
    """The seminorm and the bounds on it; in one dimension also excess and nonconvexity."""

    section = "Seminorm"


class WeightNormMetric(_SectionMetric):
    """weight_norm, its part weight_norm_L in each layer L from 1, and dead_fraction."""

    section = "Weight norm"


class PiecesMetric(_SectionMetric):
    """pieces on ℝ, and the exact l1_error on [0, 1].

    Args:
        target: The function for l1_error.
    """

    section = "Depth"

    def __init__(self, x: Any, target: PiecewiseLinear | None = None) -> None:
        super().__init__(x)
        self.target = target

    def _options(self) -> dict[str, Any]:
        return {"target": self.target}


class SymmetryMetric(_SectionMetric):
    """The mean and spread on spheres, or the mirror asymmetry; and the errors against a profile.

    Args:
        radii: The spheres. By default four, out to the edge of the data.
        directions: How many fixed directions estimate the spread.
        centre: The mirror's position.
        profile: The exact solution as a function of the radius.
    """

    section = "Symmetry"

    def __init__(
        self,
        x: Any,
        radii: Sequence[float] | None = None,
        directions: int = 256,
        centre: float = 0.0,
        profile: Callable[[Array], Array] | None = None,
    ) -> None:
        super().__init__(x)
        self.options = sphere_options(radii, directions) | {"centre": centre, "profile": profile}

    def _options(self) -> dict[str, Any]:
        return self.options


def sphere_options(radii: Sequence[float] | None, directions: int) -> dict[str, Any]:
    """Checked values for a `Context`."""
    checked = [check_number("A radius", radius, 0) for radius in ([] if radii is None else radii)]
    return {"radii": checked, "directions": check_count("directions", directions, 2, 10**6)}


def function_measurement(
    kind: str, function: Callable[..., Any], name: str, offered: Callable[[int], dict[str, Any]]
) -> Measurement:
    """A user's function of one member. It asks by name for `net` and for what is `offered` for the
    member's number, and returns a number or a mapping of names to numbers.
    """

    def number(value: Any) -> float:
        if getattr(value, "ndim", None) != 0 and not isinstance(value, numbers.Real):
            raise PerceptraError(
                f"The {kind} {name} gave a {type(value).__name__}: return one number, or a mapping "
                "of names to numbers."
            )
        return float(value)

    def of_members(members: MetricInputs) -> dict[str, Array]:
        networks = members.user_networks
        nets = networks.to_perceptron() if members.context.depth == 1 else networks
        columns: dict[str, Array] = {}
        for index, row in enumerate(members.rows.tolist()):
            value = call_by_name(kind, function, net=nets[index], **offered(row))
            for key, item in (value if isinstance(value, Mapping) else {name: value}).items():
                columns.setdefault(str(key), np.full(len(members), np.nan))[index] = number(item)
        return columns

    return Measurement(name, "", of_members)
