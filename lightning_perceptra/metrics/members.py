"""What a measurement is given: some members, and the problem that they were trained on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.inputs import Inputs
from lightning_perceptra.metrics.optima import (
    Budget,
    MetricUnavailableError,
    OptimumBounds,
    require,
    without_idle_neurons,
)
from lightning_perceptra.networks.architecture import Architecture
from lightning_perceptra.theory import norms, spheres
from lightning_perceptra.theory.activations import RELU, Activation
from lightning_perceptra.theory.bump import PROFILE_POINTS, StretchFit, fit_stretch
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.losses import SQUARED, Loss
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.piecewise import PiecewiseLinear, each_function

if TYPE_CHECKING:
    from lightning_perceptra.solvers.family import HypothesisClass

CONSTANT = "the network is constant on the data, or with a skip affine"


@dataclass
class Parameters:
    """How a run holds its members' parameters.

    Attributes:
        shape: The layout of a member's flat vector p.
        traits: Gives `Problem.trait_vectors`.
        start: Gives every member's p before the first update, [members, size], if they are kept.
    """

    shape: Architecture
    traits: Callable[[], Any]
    start: Callable[[], Any] | None = None

    @cached_property
    def factors(self) -> Array:
        """dp/dθ [size] for the θ that the optimizer moves, and 0 where p does not train."""
        _, scale, trained = self.traits().numpy()
        return np.asarray(trained / scale)


@dataclass
class Context:
    """What the members share.

    Attributes:
        dim: Their number of inputs.
        depth: Their number of hidden layers.
        x: The training inputs as the weights take them, [n, dim].
        samples: The labelled samples (x, y) that there are, of train, val and test. Clean is
            the test sample without its noise.
        data: The DataModule that they are from.
        inputs: The transform from its units to those of `x` and `samples`.
        activation: σ; likewise `loss`, `output_bias` and `skip`.
        biases: The hidden biases: free, penalised or none.
        frozen: The layers that do not train, from 0.
        probes: The most inputs at which to look for the largest gradient.
        budget: For the optima.
        radii: The spheres for symmetry. By default four, out to the edge of the data.
        extent: That edge, if other members have other samples and must have the same spheres.
        directions: How many fixed directions estimate the spread on them.
        centre: The mirror's position, in one dimension.
        profile: The exact solution as a function of the radius.
        target: The target as a function on [0, 1].
        parameters: In a training run, what it trains.
        lazy_predictions: The tangent kernel's on the held-out inputs, by a digest of the start.
    """

    dim: int
    depth: int
    x: Any = None
    samples: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    data: Any = None
    inputs: Inputs | None = None
    activation: Activation = RELU
    loss: Loss = SQUARED
    output_bias: bool = True
    skip: bool = False
    biases: str = "free"
    frozen: Sequence[int] = ()
    probes: int | None = 64
    budget: Budget = field(default_factory=Budget)
    radii: Sequence[float] | None = None
    extent: float | None = None
    directions: int = 256
    centre: float = 0.0
    profile: Callable[[Array], Array] | None = None
    target: PiecewiseLinear | None = None
    parameters: Parameters | None = None
    lazy_predictions: dict[bytes, Any] = field(default_factory=dict, init=False)
    _minima: dict[float, OptimumBounds | MetricUnavailableError] = field(
        default_factory=dict, init=False
    )

    @cached_property
    def has_classes(self) -> bool:
        return bool(self.samples) and are_classes(self.loss, [y for _, y in self.samples.values()])

    @cached_property
    def reach(self) -> float:
        """max |x_i|."""
        return float(np.sqrt(np.einsum("nd,nd->n", self.x, self.x).max()))

    @property
    def spheres(self) -> Array:
        edge = 0 if self.radii else self.extent or self.reach
        return np.array(self.radii or [float(f"{edge * k / 4:.2g}") for k in range(1, 5)])

    @cached_property
    def family(self) -> "HypothesisClass":
        """The networks of any width that the members are among."""
        from lightning_perceptra.solvers.family import HypothesisClass

        return HypothesisClass(self.activation, self.loss, self.biases, self.output_bias, self.skip)

    def minimum(self, weight_decay: float) -> OptimumBounds:
        """The least objective on the training sample, which is positive. Each λ is tried once.

        For λ = 0 it is the least norm at the margin 1.
        """
        if weight_decay not in self._minima:
            family = self.family
            try:
                family = family if weight_decay else replace(family, loss=Loss.of("hinge"))
                found = self.budget.bracket(*self.samples["train"], weight_decay, family)
                require(found.upper > 0, "the targets are constant, or cost no norm to fit")
                self._minima[weight_decay] = found
            except MetricUnavailableError as reason:
                self._minima[weight_decay] = reason
        if isinstance(minimum := self._minima[weight_decay], MetricUnavailableError):
            raise MetricUnavailableError(str(minimum))
        return minimum


def model_of(
    shape: Architecture, loss: Loss, penalize_biases: bool, frozen: Sequence[int]
) -> dict[str, Any]:
    """The arguments of a `Context` that tell what was trained."""
    biases = "none" if not shape.hidden_biases else "penalised" if penalize_biases else "free"
    parts = {"activation": shape.activation, "output_bias": shape.output_bias, "skip": shape.skip}
    return parts | {"loss": loss, "biases": biases, "frozen": frozen}


def are_classes(loss: Loss, targets: Sequence[Array]) -> bool:
    """Whether every target is ±1. Under a regression's loss both must occur."""
    y = np.concatenate([np.ravel(y) for y in targets])
    return bool((np.abs(y) == 1).all() and (loss.classifies or np.ptp(y)))


def from_margins(margins: Array) -> Array:
    """`MetricInputs.errors` of y f(x) [P, n]."""
    least = margins.min(-1)
    return np.stack([np.where(np.isnan(least), np.nan, (margins <= 0).mean(-1)), least])


class MetricInputs:
    """P networks of one shape. What several measurements need is computed once.

    Attributes:
        context: What they share.
        decay: Each one's λ, [P].
        decoupled: Whether its optimizer applies λ beside the gradient, [P].
        rows: Their numbers in the population, [P].
        reasons: Why `each` had no value, by member.
        flat: In a training run, their parameters in float64, [P, size].
    """

    networks: DeepNetwork
    flat: Array

    def __init__(self, context: Context, decay: Any, decoupled: Any, rows: Any = None) -> None:
        self.context, self.decay, self.decoupled = context, np.array(decay), np.array(decoupled)
        self.rows, self.reasons = np.arange(len(decay)) if rows is None else rows, dict[int, str]()
        self._least_norms: dict[int, OptimumBounds] = {}

    @classmethod
    def of(
        cls, networks: DeepNetwork, context: Context, decay: float = 0.0, decoupled: bool = False
    ) -> "MetricInputs":
        count = len(networks.weights[0])
        members = cls(context, np.full(count, decay), np.full(count, decoupled))
        members.networks = networks
        return members

    def __len__(self) -> int:
        return len(self.decay)

    @property
    def user_networks(self) -> DeepNetwork:
        """The networks as a user's function gets them: they take inputs in the user's units."""
        return replace(self.networks, inputs=self.context.inputs)

    def of_contexts(self, function: Callable[[Context], Any]) -> Any:
        """`function` of their context, or where their samples differ, an array of each one's."""
        return function(self.context)

    def outputs(self, x: Array) -> Array:
        """f(x), [P, n]."""
        return self.networks(x)

    def losses(self, sample: str) -> Array:
        """(1/n) Σ ℓ(f(x_i), y_i), [P]."""
        x, y = self.context.samples[sample]
        return np.asarray(self.context.loss(self.networks(x), y).mean(-1))

    def errors(self, sample: str) -> Array:
        """The share of points with y f(x) ≤ 0, and the least y f(x), [2, P]."""
        x, y = self.context.samples[sample]
        return from_margins(self.networks(x) * y)

    def least_norm(self, index: int) -> OptimumBounds:
        """The least norm of networks with one member's own values on the training inputs."""
        if index not in self._least_norms:
            self.context.budget.check_reach(self.context.x)
            context, points = self.context, np.unique(self.context.x, axis=0)
            net = self.networks[index].to_perceptron()
            family = replace(context.family, loss=SQUARED)
            values = net(points)
            require(
                np.ptp(values) > 1e-9 * np.abs(values).max() or not family.free_constant, CONSTANT
            )
            found = context.budget.bracket(points, values, 0.0, family, net)
            simpler = float(
                norms.seminorm(without_idle_neurons(net, points, family), family.biases)
            )
            require(found.upper > 0, CONSTANT)
            close = "rounding hides the outputs of points so close together"
            require(found.lower < (1 + 1e-5) * self.model_norms[index], close)
            self._least_norms[index] = (
                found._replace(upper=min(found.upper, simpler))
                if found.uncertified_reason
                else found
            )
        return self._least_norms[index]

    @cached_property
    def model_norms(self) -> Array:
        """The least weight penalty with which the members' own model has their functions, [P]."""
        return self.apply_to_shallow_form(lambda net: norms.seminorm(net, self.context.biases))

    def gradient(self, index: int) -> DeepNetwork:
        """One member's gradient of the training loss, in the shape of its weights."""
        raise MetricUnavailableError("needs a training run")

    @cached_property
    def layer_norms(self) -> Array:
        """½ |W_l|², [P, layers]."""
        return self.networks.layer_norms()

    @cached_property
    def dead_fractions(self) -> Array:
        return self.networks.dead_fraction(self.context.x)

    def each(self, function: Callable[[int], Any], among: Any = True) -> Array:
        """`function` of each index for which `among` holds, and NaN where it is withheld."""
        values = np.full(len(self), np.nan)
        for index in np.flatnonzero(np.broadcast_to(among, len(self))).tolist():
            try:
                values[index] = function(index)
            except (MetricUnavailableError, PerceptraError) as reason:
                self.reasons[index] = str(reason)
        return values

    def function(self, index: int) -> PiecewiseLinear:
        """One member's function on ℝ. Past the piece limit it is refused."""
        if isinstance(function := self._functions[index], PerceptraError):
            raise function
        return function

    def apply_to_shallow_form(self, formula: Callable[[Perceptron], Array]) -> Array:
        """`formula` of the members if they have two layers, or of such ReLU networks with their
        functions.
        """
        if self.context.depth == 1:
            return formula(self.networks.to_perceptron())
        values = self.each(lambda index: self.function(index).pieces)
        for indices, net in self._shallow_forms:
            values[indices] = formula(net)
        return values

    @cached_property
    def radial_stds(self) -> Array:
        """[P, spheres]."""
        context = self.context
        if context.activation != RELU or context.skip:
            return spheres.spread(self.outputs, context.dim, context.spheres, context.directions)
        return spheres.radial_std(
            self.networks.to_perceptron(), context.spheres, context.directions
        )

    @cached_property
    def bump_fit(self) -> StretchFit:
        """In the unit ball only: outside, every stretch is near 0, and would fit as well."""
        assert self.context.profile is not None
        grid = np.linspace(0, 1, PROFILE_POINTS)
        curves = spheres.radial_mean(self.networks.to_perceptron(), grid)
        return fit_stretch(self.context.profile, grid, curves)

    @cached_property
    def _functions(self) -> list[PiecewiseLinear | PerceptraError]:
        return each_function(self.networks)

    @cached_property
    def _shallow_forms(self) -> list[tuple[list[int], Perceptron]]:
        """Indices, and perceptra with their functions. Each is padded to a width that depends on
        it alone, so that its neighbours cannot change how its sums round.
        """
        by_width: dict[int, dict[int, Any]] = defaultdict(dict)
        for index, function in enumerate(self._functions):
            if isinstance(function, PiecewiseLinear):
                neurons = function.neurons()
                by_width[1 << len(neurons[0]).bit_length()][index] = neurons
        forms = []
        for width, nets in by_width.items():
            w, b, a = arrays = np.zeros((3, len(nets), width))
            for row, neurons in enumerate(nets.values()):
                arrays[:, row, : len(neurons[0])] = neurons[:3]
            c = np.array([neurons[3] for neurons in nets.values()])
            forms.append((list(nets), Perceptron(w[..., None], b, a, c)))
        return forms
