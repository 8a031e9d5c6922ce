"""A population's activation and loss, from its settings or from its checkpoint."""

from collections.abc import Mapping
from typing import Any

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.plugins import Plugins, split_call
from lightning_perceptra.theory.activations import Activation
from lightning_perceptra.theory.losses import Loss

_KINDS = (Activation, Loss)


class Model:
    """A function that is named by its import path is imported only by `trace`, for a fit. So a
    checkpoint's settings import nothing, and it predicts with the arithmetic that it holds.
    """

    def __init__(self, settings: Mapping[str, Any], plugins: Plugins) -> None:
        self._names = {kind: settings[kind.kind] for kind in _KINDS}
        self._traced: dict[Any, Any] = {
            kind: kind.of(name, plugins)
            for kind, name in self._names.items()
            if not plugins.must_import(split_call(kind.kind, name)[0])
        }

    @property
    def activation(self) -> Activation:
        found: Activation = self._traced[Activation]
        return found

    @property
    def loss(self) -> Loss:
        found: Loss = self._traced[Loss]
        return found

    def trace(self, plugins: Plugins, has_begun: bool = False) -> None:
        """Trace both functions as they are now."""
        now = {kind: kind.of(name, plugins) for kind, name in self._names.items()}
        self._take(now, has_begun)

    def load(self, activation: Any, loss: Any) -> None:
        """Take what a checkpoint holds."""
        self._take({Activation: Activation.load(activation), Loss: Loss.load(loss)}, True)

    def _take(self, formulas: dict[Any, Any], must_match: bool) -> None:
        if must_match:
            for kind, known in self._traced.items():
                if known != formulas[kind]:
                    raise PerceptraError(
                        f"The {kind.kind} {self._names[kind]} has changed since this population "
                        "began: restore it, or start a new run in another folder."
                    )
        self._traced = formulas
