"""Forward-mode differentiation of symbols. At a kink it follows the branch that is taken."""

import math
from collections.abc import Callable
from typing import Any

from lightning_perceptra.tracing.symbols import Symbol, exp, symbol, where


def _is(value: Symbol, number: float) -> bool:
    return bool(value.operation == "constant" and value.operands[0] == number)


def _times(a: Symbol, b: Symbol) -> Symbol:
    return a if _is(a, 0) or _is(b, 1) else b if _is(b, 0) or _is(a, 1) else a * b


def _plus(a: Symbol, b: Symbol) -> Symbol:
    return b if _is(a, 0) else a if _is(b, 0) else a + b


def _minus(a: Symbol, b: Symbol) -> Symbol:
    return a if _is(b, 0) else -b if _is(a, 0) else a - b


# Each takes the result, then the operands, then their derivatives.
_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda _, a, b, da, db: _plus(da, db),
    "subtract": lambda _, a, b, da, db: _minus(da, db),
    "multiply": lambda _, a, b, da, db: _plus(_times(da, b), _times(a, db)),
    "divide": lambda q, a, b, da, db: _minus(da, _times(q, db)) / b,
    "sqrt": lambda root, a, da: da / (root + root),
    "exp": lambda power, a, da: _times(power, da),
    "log": lambda _, a, da: da / a,
    "log1p": lambda _, a, da: da / (1 + a),
    "tanh": lambda t, a, da: _times(1 - t * t, da),
    "erf": lambda _, a, da: exp(-(a * a)) * _times(symbol(2 / math.sqrt(math.pi)), da),
    "where": lambda _, c, a, b, dc, da, db: where(c, da, db),
}


def derivative(value: Symbol, name: str) -> Symbol:
    """The derivative of `value` in the input `name`."""
    known: dict[int, Symbol] = {}

    def visit(node: Symbol) -> Symbol:
        if id(node) not in known:
            found = symbol(node.operation == "input" and node.operands[0] == name)
            if node.operation in _RULES:
                slopes = [visit(operand) for operand in node.operands]
                if not all(_is(slope, 0) for slope in slopes):
                    found = _RULES[node.operation](node, *node.operands, *slopes)
            known[id(node)] = found
        return known[id(node)]

    return visit(value)
