"""Populations of two-layer networks."""

from typing import Any

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.plugins import NameOrFunction
from lightning_perceptra.theory.perceptron import Perceptron


class PerceptronModule(PopulationModule):
    """A population of two-layer networks, f(x) = c + v·x + Σ_j a_j σ(w_j·x + b_j).

    It trains on (1/n) Σ ℓ(f(x_i), y_i) + λ · ½ (|a|² + |W|²). By default σ is ReLU, ℓ is
    ½ (f − y)², and there is no v.

    Args:
        width: Neurons in each network.
    """

    def __init__(
        self,
        width: int = 200,
        *,
        activation: NameOrFunction = "relu",
        loss: NameOrFunction = "squared",
        output_bias: bool = True,
        skip: bool = False,
        optimizer: NameOrFunction = "adam",
        lr: float | None = None,
        schedule: NameOrFunction = "constant",
        horizon: int | None = None,
        milestones: list[int] | None = None,
        gamma: float = 0.1,
        momentum: float | None = None,
        betas: list[float] | None = None,
        eps: float | None = None,
        weight_decay: float = 0.0,
        init: NameOrFunction = "xavier",
        gain: float | list[float] = 1.0,
        bias: str = "random",
        perturbation: float = 0.0,
        options: dict[str, Any] | None = None,
        seeds: int | list[int] = 1,
        grid: dict[str, Any] | None = None,
        variants: dict[str, Any] | None = None,
        parametrization: str = "plain",
        penalize_biases: bool = False,
        freeze: str | list[int] | None = None,
        precision: str = "float64",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(
            depth=1, **{k: v for k, v in locals().items() if k not in ("self", "__class__")}
        )

    def perceptra(self, members: Any = slice(None)) -> Perceptron:
        """A copy of all members, or some, as the float64 arrays w, b, a and c."""
        return self.networks(members).to_perceptron()

    @classmethod
    def _constructor_arguments(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.pop("depth") != 1:
            raise PerceptraError("The checkpoint holds deep networks: load it with SawtoothModule.")
        return settings
