"""Populations of deep networks."""

from typing import Any

from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.plugins import NameOrFunction


class SawtoothModule(PopulationModule):
    """A population of deep networks, on (1/n) Σ ℓ(f(x_i), y_i) + λ · ½ Σ_l |W_l|²."""

    def __init__(
        self,
        depth: int = 3,
        width: int = 32,
        init: NameOrFunction = "he",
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
        super().__init__(**{k: v for k, v in locals().items() if k not in ("self", "__class__")})
