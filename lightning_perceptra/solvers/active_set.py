"""min over c ≥ 0 of ½ |target − Σ c_j v_j|² + penalty Σ c_j, as vectors v_j keep arriving.

This is the method of Goldfarb and Idnani (1983) on the dual problem, which projects the target on
{r : v_j·r ≤ penalty}. The vectors in use are kept as a QR factorisation, so that taking one in or
out costs O(nk). Once they span the space, its steps are those of the simplex method.
"""

import math

import numpy as np
from scipy.linalg import solve_triangular

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.compilation.jit import kernel


class ActiveSet:
    """At most `capacity` independent vectors of length n, each under the caller's label.

    Attributes:
        residual: target − Σ c_j v_j, [n].
    """

    def __init__(self, target: Array, penalty: float, capacity: int) -> None:
        self._q, self._r = np.zeros((capacity + 1, len(target))), np.zeros((capacity + 1,) * 2)
        self._c, self._labels = np.zeros(capacity + 1), np.zeros(capacity + 1, dtype=np.int64)
        self._size, self._penalty = 0, penalty
        self.residual = target.copy()

    @property
    def labels(self) -> Indices:
        """The labels of the vectors in use, [k]. A view: writing to it renames them."""
        return self._labels[: self._size]

    @property
    def coefficients(self) -> Array:
        return self._c[: self._size]

    def stationary(self, target: Array, penalty: float) -> tuple[Array, Array]:
        """The best coefficients of any sign for the vectors in use, and their residual."""
        q, r = self._q[: self._size], np.ascontiguousarray(self._r[: self._size, : self._size])
        shrinkage = solve_triangular(r, np.full(len(r), penalty), trans="T", check_finite=False)
        inside = q @ target
        outside = target - inside @ q
        residual = outside + (shrinkage - q @ outside) @ q
        return solve_triangular(r, inside - shrinkage, check_finite=False), residual

    def outside(self, vectors: Array) -> Array:
        """The parts of the rows of `vectors` that are orthogonal to the vectors in use."""
        q = self._q[: self._size]
        return vectors - (vectors @ q.T) @ q

    def aim(self, target: Array, penalty: float) -> None:
        """Change the problem, keeping the vectors in use that still have c_j ≥ 0."""
        self._penalty = penalty
        while True:
            self._c[: self._size], self.residual = self.stationary(target, penalty)
            if not (self.coefficients < 0).any():
                return
            worst = int(self.coefficients.argmin())
            _remove(
                self._q, self._r, self._c, self._labels, self._size, worst, np.zeros(self._size)
            )
            self._size -= 1

    def offer(self, vectors: Array, labels: Indices, slack: float, steps: int) -> None:
        """Take in, `steps` times at most, the row of `vectors` with most v·r > penalty + slack."""
        state = self._q, self._r, self._c, self._labels, self._size, self.residual
        self._size = _offer(*state, vectors, labels, self._penalty, slack, steps)


@kernel("contract")
def _remove(q: Array, r: Array, c: Array, labels: Indices, size: int, gone: int, z: Array) -> None:
    """Delete a column and restore the triangle by Givens rotations, which also turn z = Q v."""
    for i in range(size):
        row = r[i, max(gone, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(gone, size - 1):
        c[i], labels[i] = c[i + 1], labels[i + 1]
        length = math.hypot(r[i, i], r[i + 1, i])
        cos, sin = r[i, i] / length, r[i + 1, i] / length
        z[i], z[i + 1] = cos * z[i] + sin * z[i + 1], cos * z[i + 1] - sin * z[i]
        for upper, lower in ((r[i, i : size - 1], r[i + 1, i : size - 1]), (q[i], q[i + 1])):
            for j in range(len(upper)):
                upper[j], lower[j] = (
                    cos * upper[j] + sin * lower[j],
                    cos * lower[j] - sin * upper[j],
                )


@kernel("reassoc", "contract")
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel("contract")
def _subtract(a: Array, factor: float, b: Array) -> None:
    for i in range(len(a)):
        a[i] -= factor * b[i]


@kernel()
def _offer(
    q: Array,
    r: Array,
    c: Array,
    active: Indices,
    size: int,
    residual: Array,
    vectors: Array,
    labels: Indices,
    penalty: float,
    slack: float,
    steps: int,
) -> int:
    inside, direction, outside = np.empty(len(c)), np.empty(len(c)), np.empty(len(residual))
    for _ in range(steps):
        best, excess = -1, slack
        for j in range(len(vectors)):
            violation = _dot(vectors[j], residual) - penalty
            if violation > excess:
                best, excess = j, violation
        if best < 0 or size == len(c) - 1:
            break
        vector, grown = vectors[best], 0.0
        for i in range(len(vector)):
            outside[i] = vector[i]
        inside[:] = 0.0
        for _ in range(2):  # Gram–Schmidt twice is enough
            for j in range(size):
                part = _dot(q[j], outside)
                inside[j] += part
                _subtract(outside, part, q[j])
        if _dot(outside, outside) <= 1e-28 * _dot(vector, vector):
            outside[:] = 0.0
        while True:  # raise the newcomer's coefficient until it is tight, or another reaches 0
            square = _dot(outside, outside)
            step, blocking = max(excess, 0.0) / square if square else np.inf, -1
            for j in range(size - 1, -1, -1):
                later = _dot(r[j, j + 1 : size], direction[j + 1 : size])
                direction[j] = (inside[j] - later) / r[j, j]
                if direction[j] > 0 and c[j] < step * direction[j]:
                    step, blocking = max(c[j], 0.0) / direction[j], j
            if step == np.inf:  # only rounding error can make the dual look infeasible
                return size
            _subtract(c[:size], step, direction[:size])
            _subtract(residual, step, outside)
            grown, excess = grown + step, excess - step * square
            if blocking < 0:
                break
            _remove(q, r, c, active, size, blocking, inside)
            size -= 1
            _subtract(outside, -inside[size], q[size])
        for j in range(size):
            r[j, size] = inside[j]
        r[size, size], c[size], active[size] = math.sqrt(square), grown, labels[best]
        for i in range(len(outside)):
            q[size, i] = outside[i] / r[size, size]
        size += 1
    return size
