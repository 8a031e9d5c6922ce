"""Binds the traced code of rules, activations and losses to LLVM's instructions."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from lightning_perceptra.engine.fused.simd import (
    I32,
    Emitter,
    Vector,
    emit,
    intrinsic,
    literal_intrinsic,
)
from lightning_perceptra.tracing.code import Code
from lightning_perceptra.tracing.elementary import MANTISSA, lowered


def as_source(code: Code, bits: int, slope: float | None = None) -> str:
    """The text that a kernel passes as a literal, so that it is compiled for this code.

    `slope` is that of an activation.
    """
    code = lowered(code, bits)
    return json.dumps((code.instructions, code.results, slope))


def _operations(builder: Any, kind: Any, bits: int) -> dict[str, Callable[..., Any]]:
    """Those on a float or a register `kind`."""
    whole, suffix, shift = ir.IntType(bits), f"f{bits}", MANTISSA[bits]
    if isinstance(kind, ir.VectorType):
        whole, suffix = ir.VectorType(whole, kind.count), f"v{kind.count}{suffix}"

    def call(name: str, *operands: Any) -> Any:
        signature = ir.FunctionType(kind, [kind] * len(operands))
        function = cgutils.get_or_insert_function(
            builder.module, signature, f"llvm.{name}.{suffix}"
        )
        return builder.call(function, operands)

    def on_bits(operation: Callable[..., Any], x: Any, other: Any) -> Any:
        return operation(builder.bitcast(x, whole), other)

    def mantissa(x: Any) -> Any:
        fraction = on_bits(builder.and_, x, whole(2**shift - 1))
        return builder.bitcast(on_bits(builder.or_, kind(1.0), fraction), kind)

    return {
        "constant": kind,
        "add": builder.fadd,
        "subtract": builder.fsub,
        "multiply": builder.fmul,
        "divide": builder.fdiv,
        "sqrt": partial(call, "sqrt"),
        "fma": partial(call, "fmuladd"),
        "greater": lambda a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), kind),
        "where": lambda c, a, b: builder.select(builder.fcmp_unordered("!=", c, kind(0.0)), a, b),
        "shifted": lambda x: builder.bitcast(on_bits(builder.shl, x, whole(shift)), kind),
        "exponent": lambda x: builder.sitofp(on_bits(builder.lshr, x, whole(shift)), kind),
        "mantissa": mantissa,
    }


@literal_intrinsic
def apply(
    _: Any, source: Any, p: Any, stride: Any, g: Any, g2: Any, scalars: Any, live: Any
) -> Any:
    """Run a rule's code on the vector at `p`, whose states follow at multiples of `stride`.

    `scalars` holds pointers to the traits and to the coefficients. Lanes from `live` on are
    padding, and stay zero.
    """
    code = _Formula(source.literal_value).code

    def write(e: Emitter, _: Any, p: Any, stride: Any, *values: Any) -> None:
        *gradients, scalars, live = values
        traits, coefficients = cgutils.unpack_tuple(e.ir, scalars)
        places = [e.ir.gep(p, [e.ir.mul(stride, stride.type(k))]) for k in range(len(code.results))]
        live = e.splat(e.ir.sitofp(live, g.register.element))

        def scalar(base: Any, index: int) -> Any:
            return e.splat(e.ir.load(e.ir.gep(base, [I32(index)])))

        operations = _operations(e.ir, g.register, g.dtype.bitwidth)
        columns = [scalar(coefficients, k) for k in code.reads("coefficient")]
        operations["coefficient"] = columns.__getitem__
        shared = {"penalised": scalar(traits, 0), "scale": scalar(traits, 1)}
        for part, registers in enumerate(zip(*map(e.split, gradients), strict=True)):
            inputs: dict[Any, Any] = {k - 1: e.load(place, part) for k, place in enumerate(places)}
            inputs |= {"p": inputs[-1], "g": registers[0], "g2": registers[1], **shared}
            results = code.run({**operations, "input": inputs.__getitem__})
            lane = g.register([float(part * g.length + i) for i in range(g.length)])
            real = e.ir.fcmp_ordered("<", lane, live)
            e.store(p, part, e.ir.select(real, results[0], e.zero))
            for place, result in zip(places[1:], results[1:], strict=True):
                e.store(place, part, result)

    return emit(g, types.void(source, p, types.intp, g, g2, scalars, types.intp), write)


class _Formula(types.Dummy):  # type: ignore[misc]
    """A value that takes no memory, and whose type holds traced code."""

    def __init__(self, source: str) -> None:
        instructions, results, self.slope = json.loads(source)
        self.code = Code(instructions, results)
        super().__init__(f"Formula({hashlib.sha256(source.encode()).hexdigest()[:24]})")


extending.register_model(_Formula)(extending.models.OpaqueModel)


@literal_intrinsic
def as_formula(_: Any, source: Any) -> Any:
    """The loss or the activation that the functions below take."""
    return _Formula(source.literal_value)(source), lambda context, *_: context.get_dummy_value()


def _known(kind: Any, formula: Any, value: Any) -> Any:
    """A constant, so that the branches that it rules out cost nothing."""
    return kind(formula), lambda context, *_: context.get_constant(kind, value)


@intrinsic
def is_leaky(_: Any, activation: Any) -> Any:
    """Whether it is a ReLU, leaky or not."""
    return _known(types.boolean, activation, activation.slope is not None)


@intrinsic
def leak(_: Any, activation: Any) -> Any:
    """The slope of such an activation on the left."""
    return _known(types.float64, activation, activation.slope)


@intrinsic
def is_long(_: Any, loss: Any) -> Any:
    """Whether the loss is worth a pass of its own, on vectors."""
    return _known(types.boolean, loss, len(loss.code.instructions) > 30)


@intrinsic
def sees_only_error(_: Any, loss: Any) -> Any:
    """Whether the loss uses its two inputs for nothing but output − target."""
    instructions = loss.code.instructions
    places = {k for k, (name, *_) in enumerate(instructions) if name == "input"}
    users = [i for i in instructions if i[0] != "constant" and places & {*i[1:]}]
    only = [i[0] for i in users] == ["subtract"] and {*users[0][1:]} == places
    only &= len(places) == 2 and not places & {*loss.code.results}
    return _known(types.boolean, loss, only)


def _on_each(step: Callable[..., Any], *operands: list[Any]) -> list[Any]:
    return list(map(step, *operands))


@intrinsic
def evaluate(_: Any, formula: Any, first: Any, target: Any) -> Any:
    """The value and the derivative, on a number or a vector. An activation ignores `target`."""
    vector = isinstance(first, Vector)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        split = Emitter(context, builder, first).split if vector else lambda number: [number]
        own, targets = map(split, values[1:])
        single = _operations(builder, own[0].type, (first.dtype if vector else first).bitwidth)
        # Each step is taken on all the registers in turn, so that their latencies overlap.
        operations: Any = {name: partial(_on_each, step) for name, step in single.items()}
        operations["constant"] = lambda number: [single["constant"](number)] * len(own)
        operations["input"] = lambda name: targets if name == "target" else own
        results = formula.code.run(operations)
        packed = [cgutils.pack_array(builder, r) if vector else r[0] for r in results]
        return context.make_tuple(builder, signature.return_type, packed)

    return types.UniTuple(first, 2)(formula, first, first), codegen


@intrinsic
def gate(_: Any, activation: Any, mark: Any, value: Any) -> Any:
    """`value` × σ′(z). For a leaky activation `mark` has z's sign; for any other it is σ′(z)."""

    def write(e: Emitter, _: Any, *vectors: Any) -> Any:
        def register(_: int, mark: Any, value: Any) -> Any:
            if activation.slope is None:
                return e.ir.fmul(mark, value)
            return e.gated(mark, value, activation.slope)

        return e.each(register, *vectors)

    return emit(mark, mark(activation, mark, value), write)
