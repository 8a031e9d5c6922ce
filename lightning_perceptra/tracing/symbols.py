"""The values that a traced function computes with, and the functions that it can call on them."""

import numbers
from typing import Any, NoReturn

LEAVES = ("input", "setting", "constant", "coefficient")
ALLOWED = (
    "arithmetic, comparisons, abs, and lightning_perceptra's sqrt, exp, log, tanh, erf, sign, "
    "where, minimum and maximum"
)


class Symbol:
    """A value inside a traced function. Comparisons give 1 or 0."""

    def __init__(self, operation: str, *operands: Any) -> None:
        self.operation = operation
        self.operands = operands if operation in LEAVES else tuple(map(symbol, operands))
        self.varies: bool = operation == "input" or (
            operation not in LEAVES and any(operand.varies for operand in self.operands)
        )

    def __add__(self, other: Any) -> "Symbol":
        return Symbol("add", self, other)

    def __sub__(self, other: Any) -> "Symbol":
        return Symbol("subtract", self, other)

    def __rsub__(self, other: Any) -> "Symbol":
        return symbol(other) - self

    def __mul__(self, other: Any) -> "Symbol":
        return Symbol("multiply", self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        if self.varies and not symbol(other).varies:
            return self * Symbol("divide", 1, other)
        return Symbol("divide", self, other)

    def __rtruediv__(self, other: Any) -> "Symbol":
        return symbol(other) / self

    def __pow__(self, power: Any) -> "Symbol":
        if not (self.varies or symbol(power).varies):
            return Symbol("power", self, power)
        if isinstance(power, Symbol) or not power or abs(power) > 16 or (4 * power) % 1:
            raise TypeError("a coordinate's power must be a constant multiple of 1/4, up to 16")
        if power < 0:
            return Symbol("divide", 1, self**-power)
        if power % 1:
            return sqrt(self) ** float(2 * power)
        return self if power == 1 else self * self ** float(power - 1)

    def __rpow__(self, base: Any) -> "Symbol":
        return symbol(base) ** self

    def __neg__(self) -> "Symbol":
        return self * -1

    def __abs__(self) -> "Symbol":
        return where(self < 0, -self, self)

    def __gt__(self, other: Any) -> "Symbol":
        return Symbol("greater", self, other)

    def __lt__(self, other: Any) -> "Symbol":
        return symbol(other) > self

    def __ge__(self, other: Any) -> "Symbol":
        return 1 - Symbol("greater", other, self)

    def __le__(self, other: Any) -> "Symbol":
        return 1 - Symbol("greater", self, other)

    def __eq__(self, other: Any) -> "Symbol":  # type: ignore[override]
        return 1 - self.__ne__(other)

    def __ne__(self, other: Any) -> "Symbol":  # type: ignore[override]
        return Symbol("greater", self, other) + Symbol("greater", other, self)

    def __bool__(self) -> NoReturn:
        raise TypeError("`if`, `min` and `max` cannot look at traced values")

    __radd__, __rmul__ = __add__, __mul__
    __array_ufunc__ = None  # NumPy scalars defer to the operators above


def symbol(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{type(value).__name__} is not a number")
    return Symbol("constant", float(value))


def sqrt(x: Any) -> Symbol:
    """The square root."""
    return Symbol("sqrt", x)


def exp(x: Any) -> Symbol:
    """eˣ."""
    return Symbol("exp", x)


def log(x: Any) -> Symbol:
    """The natural logarithm. `log(1 + x)` keeps the digits of a small x."""
    x = symbol(x)
    if x.operation == "add":
        for one, other in (x.operands, x.operands[::-1]):
            if one.operation == "constant" and one.operands[0] == 1:
                return Symbol("log1p", other)
    return Symbol("log", x)


def tanh(x: Any) -> Symbol:
    """The hyperbolic tangent."""
    return Symbol("tanh", x)


def erf(x: Any) -> Symbol:
    """The error function."""
    return Symbol("erf", x)


def where(condition: Any, yes: Any, no: Any) -> Symbol:
    """`yes` where `condition` holds, and `no` elsewhere."""
    return Symbol("where", condition, yes, no)


def sign(x: Any) -> Symbol:
    """−1, 0 or 1."""
    return where(symbol(x) > 0, 1, where(symbol(x) < 0, -1, 0))


def maximum(a: Any, b: Any) -> Symbol:
    """The larger of two values."""
    return where(symbol(a) < b, b, a)


def minimum(a: Any, b: Any) -> Symbol:
    """The smaller of two values."""
    return where(symbol(a) > b, b, a)
