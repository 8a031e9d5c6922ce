"""Update rules, each written once for every back end.

A rule asks by name for what it needs:

    p         the parameter
    g         its gradient, with the weight decay penalty
    g2        the mean of g² over the neuron's input weights; g² itself for other parameters
    t         the update number, from 1
    lr        the learning rate after the schedule; also momentum, beta1, beta2, eps
    decay     λ, or 0 on biases. A rule that asks for it gets g without the penalty

`weight_decay` is another name for `decay`. Any other parameter is a setting that `options` can
change if it has a default, or else a state, which starts at zero. The rule returns the step to
subtract from p, then each new state in order.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.signatures import get_signature
from lightning_perceptra.tracing.code import Code, record
from lightning_perceptra.tracing.symbols import ALLOWED, Symbol, sqrt, symbol

Rule = Callable[..., Any]
SETTINGS = ("t", "lr", "momentum", "beta1", "beta2", "eps")
_STATES = f" (a state has no default, and is not named p, g, g2, decay, {', '.join(SETTINGS)})"


def sgd(g: Any, lr: Any) -> Any:
    """p ← p − lr g."""
    return lr * g


def momentum(g: Any, m: Any, lr: Any, momentum: Any) -> Any:
    """Heavy ball: m ← μ m + g, p ← p − lr m."""
    m = momentum * m + g
    return lr * m, m


def neuron_adam(
    g: Any, g2: Any, m: Any, v: Any, t: Any, lr: Any, beta1: Any, beta2: Any, eps: Any
) -> Any:
    """Adam with one second moment per neuron's input weights, so it commutes with rotations.

    m ← β₁ m + (1 − β₁) g, v ← β₂ v + (1 − β₂) g2, p ← p − lr m̂ / (√v̂ + ε), where the hats divide
    by 1 − β^t.
    """
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g2
    return lr / (1 - beta1**t) * m / (sqrt(v) / sqrt(1 - beta2**t) + eps), m, v


def adam(g: Any, m: Any, v: Any, t: Any, lr: Any, beta1: Any, beta2: Any, eps: Any) -> Any:
    """Adam: the same with a second moment per coordinate."""
    return neuron_adam(g, g * g, m, v, t, lr, beta1, beta2, eps)


def adamw(
    p: Any, g: Any, m: Any, v: Any, t: Any, lr: Any, beta1: Any, beta2: Any, eps: Any, decay: Any
) -> Any:
    """Adam on the loss alone, and p ← p − lr λ p beside it."""
    step, m, v = adam(g, m, v, t, lr, beta1, beta2, eps)
    return step + lr * decay * p, m, v


RULES: dict[str, Rule] = {rule.__name__: rule for rule in (sgd, momentum, adam, adamw, neuron_adam)}


@dataclass(frozen=True)
class Program:
    """A traced rule. Checkpoints hold the hash of its repr.

    Attributes:
        update: Maps the inputs p, g, g2, penalised, scale and the states 0, 1, ... to the new p
            and the new states.
        coefficients: Maps the settings to the coefficients that `update` reads.
        decoupled: Whether the rule applies the weight decay itself.
        defaults: The settings that the rule gives a default.
    """

    update: Code
    coefficients: Code
    decoupled: bool
    defaults: tuple[tuple[str, float], ...]

    @property
    def states(self) -> int:
        return len(self.update.results) - 1


def trace(rule: Rule, scaled: bool = False, compensated: bool = False) -> Program:
    """The program of `rule`.

    Args:
        rule: The rule.
        scaled: Apply the rule to `scale` × p, as the mean-field parametrisation does.
        compensated: Carry what rounding drops from each step into the next (Kahan summation).
            Without it float32 loses a weight decay with lr λ below about 1e-7.
    """
    p, g, g2, penalised, scale = (
        Symbol("input", name) for name in ("p", "g", "g2", "penalised", "scale")
    )
    offered = {name: Symbol("setting", name) for name in SETTINGS}
    offered |= {"p": p, "g": g, "g2": g2}
    if scaled:
        offered |= {"p": p * scale, "g": g / scale, "g2": g2 / (scale * scale)}
    try:
        parameters = get_signature(rule).parameters
        defaults, decay = _read_signature(parameters)
        offered |= {name: Symbol("setting", name) for name in defaults}
        offered[decay] = Symbol("setting", "weight_decay") * penalised
        states = [name for name in parameters if name not in offered]
        offered |= {name: Symbol("input", index) for index, name in enumerate(states)}
        named = {n: offered[n] for n, x in parameters.items() if x.kind != x.POSITIONAL_ONLY}
        returned = rule(*(offered[name] for name in parameters if name not in named), **named)
        step, *results = map(symbol, returned if isinstance(returned, tuple) else [returned])
        if len(results) != len(states):
            raise TypeError(f"it should return {', '.join(['the step', *states])}{_STATES}")
    except Exception as error:
        raise PerceptraError(
            f"The update rule {getattr(rule, '__name__', rule)!r} cannot be compiled: {error}. "
            f"A rule uses {ALLOWED}."
        ) from error
    if scaled:
        step = step / scale
    if compensated:
        step = step + Symbol("input", len(states))
        results.append(step - (p - (p - step)))
    return Program(*record([p - step, *results]), bool(decay), tuple(defaults.items()))


def _read_signature(parameters: Mapping[str, Any]) -> tuple[dict[str, float], str]:
    """A rule's defaults, and the argument that stands for λ, if any."""
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    decay = next((n for n in ("decay", "weight_decay") if n in parameters.keys() - defaults), "")
    for name, parameter in parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{parameter} would stay empty, so name each argument that it needs")
        if name in defaults and name in ("p", "g", "g2", "t"):
            raise TypeError(f"{name} is supplied to it, so rename {name} or remove its default")
        if not hasattr(defaults.get(name, 0), "__float__"):
            raise TypeError(f"the default of {name} must be a number")
    if decay == "decay" and "weight_decay" in parameters:
        raise TypeError("decay means weight_decay, so give decay a default or remove one of them")
    if defaults.get("decay") == 0 and "p" in parameters and "weight_decay" not in parameters:
        decay = "decay"  # its default is that of λ, and it has p to shrink
    return {name: float(default) for name, default in defaults.items()}, decay
