"""What both kernels use: meetings, and the traced code and batches that all back ends share."""

# Triton has no lists, so tuples grow.
# mypy: disable-error-code=assignment

import hashlib
import linecache
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from lightning_perceptra.engine import batches
from lightning_perceptra.tracing.code import Code
from lightning_perceptra.tracing.elementary import MANTISSA, lowered
from lightning_perceptra.tracing.formula import Formula

jit: Callable[[Callable[..., Any]], Any] = triton.jit

_EXPRESSIONS = {
    "constant": "tl.full((), float('{}'), {like}.dtype)",
    "coefficient": "coefficients[{}]",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "sqrt": "tl.sqrt({})",
    "greater": "({} > {}).to({like}.dtype)",
    "where": "tl.where({} != 0, {}, {})",
    "fma": "{} * {} + {}",
    "shifted": "({}.to({whole}, bitcast=True) << {shift}).to({like}.dtype, bitcast=True)",
    "exponent": "({}.to({whole}, bitcast=True) >> {shift}).to({like}.dtype)",
    "mantissa": "({}.to({whole}, bitcast=True) & {ones} | {one}).to({like}.dtype, bitcast=True)",
}


def _rebound(function: Callable[..., Any], **names: Any) -> Any:
    """`function` for Triton, with `names` as its globals."""
    names |= {"__name__": __name__, "tl": tl, "Any": tl.tensor}
    return jit(FunctionType(function.__code__, names))


_scramble, epoch_batch = _rebound(batches.scramble), _rebound(batches.epoch_batch)
batch_row = _rebound(batches.batch_row, scramble=_scramble)
shuffled_row = _rebound(batches.shuffled_row, scramble=_scramble)


def compile_rule(code: Code, bits: int) -> Any:
    """A Triton function that returns the new p and states."""
    return _compile(code, bits, "p", "g", "g2", "states", "penalised", "scale", "coefficients")


def compile_formula(formula: Formula, bits: int) -> Any:
    """One that returns an activation's or a loss's values and derivatives."""
    return _compile(formula.code, bits, *formula.inputs)


@cache
def _compile(code: Code, bits: int, *arguments: str) -> Any:
    """A function of `arguments`, in the precision of the first, which has so many `bits`.

    Triton keys its caches by the source, which is written from `code`, so none can be stale.
    """
    lines: list[str] = []
    shift = MANTISSA[bits]
    words = {"like": arguments[0], "whole": f"tl.int{bits}", "shift": shift}
    words |= {"ones": 2**shift - 1, "one": 2 ** (bits - 2) - 2**shift}

    def writer(expression: str) -> Callable[..., str]:
        def write(*operands: Any) -> str:
            lines.append(f"v{len(lines)} = {expression.format(*operands, **words)}")
            return f"v{len(lines) - 1}"

        return write

    operations = {name: writer(expression) for name, expression in _EXPRESSIONS.items()}
    operations["input"] = lambda name: name if isinstance(name, str) else f"states[{name}]"
    results = lowered(code, bits).run(operations)
    body = "".join(f"    {line}\n" for line in [*lines, f"return ({', '.join(results)},)"])
    name = f"traced_{hashlib.sha256(body.encode()).hexdigest()[:16]}"
    source = f"def {name}({', '.join(arguments)}):\n{body}"
    linecache.cache[f"<{name}>"] = len(source), None, source.splitlines(True), f"<{name}>"
    scope = {"__name__": __name__, "tl": tl}
    exec(compile(source, f"<{name}>", "exec"), scope)
    return jit(scope[name])


@jit
def meet(team: tl.tuple) -> None:
    """Wait for the team, (rank, size, gate), and see its stores. It must all be on the card."""
    rank, size, gate = team
    tl.debug_barrier()
    if size > 1:  # the arrivals add up to 2³¹, so the last one flips the gate's sign
        own = tl.where(rank == 0, 0x7FFFFFFF - size + 2, 1)
        before = tl.atomic_add(gate, own, sem="acq_rel")
        now = before + own
        while (now ^ before) >= 0:
            now = tl.atomic_add(gate, 0, sem="acquire")
        tl.debug_barrier()


@jit
def load_states(member: tl.tuple, at: tl.tensor, live: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """The rule's states of the parameters `at`. `member` is (weights, moments, coefficients)."""
    states = ()
    for s in tl.static_range(plan.states):
        states += (tl.load(member[1] + s * plan.size + at, live, 0),)
    return states


@jit
def load_traits(traits: tl.tensor, at: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """(penalised, scale, trained) of the parameters `at`."""
    place = traits + tl.minimum(at, plan.size - 1)
    return tl.load(place), tl.load(place + plan.size), tl.load(place + 2 * plan.size) != 0


@jit
def apply_rule(
    rule: tl.constexpr,
    member: tl.tuple,
    at: tl.tensor,
    live: tl.tensor,
    values: tl.tuple,
    traits: tl.tuple,
    plan: tl.constexpr,
) -> None:
    """Store what `rule` makes of `values`, which are (p, g, g2, states).

    Several threads may hold one parameter, so a barrier must lie between its loads and this.
    """
    weights, moments, coefficients = member
    new = rule(values[0], values[1], values[2], values[3], traits[0], traits[1], coefficients)
    if plan.frozen:
        live = tl.where(traits[2], live, False)
    tl.store(weights + at, new[0], live)
    for s in tl.static_range(plan.states):
        tl.store(moments + s * plan.size + at, new[s + 1], live)
