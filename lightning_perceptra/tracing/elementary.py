"""exp, log, tanh and erf from arithmetic alone, for the kernels that have no library of them.

Beside a rule's operations they use `fma`, and three that move the bits of a positive float:
`exponent` (biased), `mantissa` (from 1 to 2), and `shifted`, which puts the lowest bits in the
exponent's place. Each function is good to a few roundings, relatively, also near 0.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from lightning_perceptra.tracing.code import SYMBOLS, Code, code_of
from lightning_perceptra.tracing.symbols import Symbol, maximum, minimum, where

MANTISSA = {32: 23, 64: 52}  # its bits, by those of the float
_LN2 = math.log(2)
_LN2_HEAD = 355 / 512  # so few bits that its multiples are exact
_LN2_TAIL = -2.1219444005469057e-4
_ERF_CENTRE = 3.0


@cache
def lowered(code: Code, bits: int) -> Code:
    """`code` without those functions, for floats of 32 or 64 `bits`."""
    own = _Functions(bits)
    functions = {name: getattr(own, name) for name in ("exp", "log", "log1p", "tanh", "erf")}
    return code_of(code.run(SYMBOLS | functions))


def _fma(a: Any, b: Any, c: Any) -> Symbol:
    return Symbol("fma", a, b, c)


def _horner(coefficients: Sequence[float], x: Symbol) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = _fma(total, x, coefficient)
    return total


def _economised(series: Sequence[float], low: float, high: float, terms: int) -> list[float]:
    """The polynomial of so many `terms` that is nearly closest to a power series on [low, high]."""
    whole = Polynomial(series).convert([low, high], Chebyshev)
    dropped = (whole - whole.truncate(terms)).convert(kind=Polynomial)
    return [float(c) for c in (Polynomial(series) - dropped).coef[:terms]]


def _erf_rest(terms: int) -> list[float]:
    """R, where erf x = 1 − e^(−x²) + e^(−x²) x R(u) and u = (centre − x)/(centre + x).

    It is a least-squares fit by Gram–Schmidt. LAPACK's last bits could depend on its threads.
    """
    x = 6.2 * np.sin(np.linspace(0, np.pi / 2, 2001)[1:]) ** 2
    size, u = np.vectorize(math.erf)(x), (_ERF_CENTRE - x) / (_ERF_CENTRE + x)
    rest = np.where(x < 1, size + np.expm1(-x * x), np.exp(-x * x) - np.vectorize(math.erfc)(x))
    columns = np.vander(u, terms, increasing=True).T * np.exp(-x * x) * x / size
    # Each row is a column, or lastly the residual, and then its coefficients.
    rows = np.hstack([np.vstack([columns, -rest / size]), np.eye(terms + 1, terms)])
    for k in range(terms):
        unit = rows[k, : len(x)] / (rows[k, : len(x)] ** 2).sum()
        rows[k + 1 :] -= (rows[k + 1 :, : len(x)] * unit).sum(1, keepdims=True) * rows[k]
    return [float(c) for c in rows[-1, len(x) :]]


class _Functions:
    def __init__(self, bits: int) -> None:
        self._single, self._mantissa = bits == 32, MANTISSA[bits]
        self._bias = 2 ** (bits - self._mantissa - 2) - 1

    def _split(self, x: Symbol, highest: float = math.inf) -> tuple[Symbol, Symbol]:
        """2ᵏ and p, with eˣ = 2ᵏ (1 + p). Beyond the normal numbers 2ᵏ is 0 or infinite."""
        x = minimum(maximum(x, -self._bias * _LN2), min(highest, (self._bias + 1) * _LN2))
        magic = 1.5 * 2**self._mantissa + self._bias  # a sum of this size is rounded to an integer
        rounded = _fma(x, 1 / _LN2, magic)
        k = rounded - magic
        r = _fma(k, -_LN2_TAIL, _fma(k, -_LN2_HEAD, x))
        series = [1 / math.factorial(j) for j in range(1, 20)]
        ratio = _horner(_economised(series, -0.35, 0.35, 6 if self._single else 12), r)
        return Symbol("shifted", rounded), r * ratio

    def exp(self, x: Symbol) -> Symbol:
        scale, p = self._split(x)
        return scale * (1 + p)

    def tanh(self, x: Symbol) -> Symbol:
        scale, p = self._split(x + x, 40)
        less_one = _fma(scale, p, scale - 1)
        return less_one / (less_one + 2)

    def erf(self, x: Symbol) -> Symbol:
        (scale, p), size = self._split(-(x * x)), minimum(abs(x), 30)
        u = (_ERF_CENTRE - size) / (_ERF_CENTRE + size)
        rest = size * _horner(_erf_rest(7 if self._single else 17), u)
        value = _fma(scale * (1 + p), rest, -_fma(scale, p, scale - 1))
        return where(x < 0, -value, value)

    def log(self, x: Symbol) -> Symbol:
        tiny, lift = x < 2.0 ** (1 - self._bias), 2.0**self._mantissa
        return self._log(where(tiny, x * lift, x), None) - where(tiny, math.log(lift), 0)

    def log1p(self, x: Symbol) -> Symbol:
        return self._log(1 + x, x)

    def _log(self, x: Symbol, less_one: Symbol | None) -> Symbol:
        """k log 2 + 2 artanh(f/(2 + f)), where x = 2ᵏ (1 + f). `less_one` is x − 1, unrounded."""
        m, k = Symbol("mantissa", x), Symbol("exponent", x) - self._bias
        large = m > math.sqrt(2)
        f, k = where(large, 0.5 * m, m) - 1, where(large, k + 1, k)
        f = f if less_one is None else where(k, f, less_one)
        s, series = f / (2 + f), [2 / (2 * j + 1) for j in range(14)]
        value = _fma(
            k, _LN2, s * _horner(_economised(series, 0, 0.03, 4 if self._single else 8), s * s)
        )
        return where(x > 0, where(x < math.inf, value, x), where(x, math.nan, -math.inf))
