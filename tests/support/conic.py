"""The oracle for few points: Pilanci and Ergen's conic program over all activation patterns."""

import itertools

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog
from scipy.special import entr


def patterns(points):
    """Every sign vector [k, n] that some θ gives the nonzero points, built up point by point."""
    unit = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    rows, found = np.flatnonzero(points.any(axis=1)), []
    cells = [((), np.zeros(points.shape[1]))]
    for count, row in enumerate(rows, start=1):
        found = []
        for (signs, theta), sign in itertools.product(cells, (1, -1) if count > 1 else (1,)):
            sides = np.array([*signs, sign])
            if sign * unit[row] @ theta < 1e-6 * np.linalg.norm(theta) + 1e-300:
                side = -sides[:, None] * unit[rows[:count]]
                lp = linprog(0 * theta, side, -np.ones(count), bounds=(None, None))
                theta = lp.x if lp.success else None
            found += [] if theta is None else [(tuple(sides), theta)]
        cells = found
    signs = np.ones((len(cells), len(points)))
    signs[:, rows] = [own for own, _ in cells]
    return np.vstack([signs, -signs])


def conic_optimum(
    x,
    y,
    decay,
    slope=0.0,
    loss="squared",
    bias="random",
    output_bias=True,
    skip=False,
    penalize_biases=False,
):
    """The least objective, or None if nothing fits. Each pattern has a vector for each sign."""
    points = x if bias == "none" else np.column_stack([x, np.ones(len(x))])
    white = np.linalg.svd(points / np.abs(points).max(axis=0).clip(1e-300), full_matrices=False)
    signs = patterns(white[0][:, white[1] > 1e-12 * white[1][0]] * points.any(axis=1)[:, None])
    normed = points.shape[1] if penalize_biases else x.shape[1]
    f, norm, constraints = 0, 0, []
    for side in (1, -1):
        theta = cp.Variable((len(signs), points.shape[1]))
        z = theta @ points.T
        constraints.append(cp.multiply(signs, z) >= 0)
        f = f + side * cp.sum(cp.multiply(np.where(signs > 0, 1, slope), z), axis=0)
        norm = norm + cp.sum(cp.norm(theta[:, :normed], axis=1))
    f = f + cp.Variable() if output_bias else f
    f = f + x @ cp.Variable(x.shape[1]) if skip else f
    margins = cp.multiply(y, f)
    if decay:
        losses = {
            "squared": cp.square(f - y) / 2,
            "logistic": cp.logistic(-margins),
            "hinge": cp.pos(1 - margins),
            "exponential": cp.exp(-margins),
        }
        objective = cp.sum(losses[loss]) / len(y) + decay * norm
    else:
        objective = norm
        constraints.append(f == y if loss == "squared" else margins >= 1)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver=cp.CLARABEL)
    return None if "infeasible" in problem.status else problem.value


KINDS = {
    "generic": lambda rng, n, d: rng.normal(size=(n, d)),
    "lattice": lambda rng, n, d: rng.integers(-1, 2, (n, d)).astype(float),
    "ties": lambda rng, n, d: rng.normal(size=(n, d)).round(0) * 0.3,
    "repeats": lambda rng, n, d: rng.normal(size=(n - 2, d))[np.arange(n) % (n - 2)],
    "nearly collinear": lambda rng, n, d: (
        np.outer(rng.normal(size=n), rng.normal(size=d)) + 1e-3 * rng.normal(size=(n, d))
    ),
    "badly scaled": lambda rng, n, d: rng.normal(size=(n, d)) * np.logspace(-2, 2, d),
    "far from the origin": lambda rng, n, d: rng.normal(size=(n, d)) + 30,
}


def random_problem(seed):
    """x, y, λ, the slope, and the other settings."""
    rng = np.random.default_rng([seed, 14])
    x = list(KINDS.values())[seed % 7](
        rng, int(rng.integers(5, 8)), int(rng.choice([1, 2, 3, 3, 4]))
    )
    loss = str(rng.choice(["squared", "squared", "logistic", "hinge", "exponential"]))
    y = rng.normal(size=len(x)) if loss == "squared" else rng.choice([-1.0, 1], len(x))
    model = [{}, {}, {"penalize_biases": True}, {"bias": "none"}][rng.integers(4)]
    model |= {
        "loss": loss,
        "output_bias": bool(rng.random() < 0.5),
        "skip": bool(rng.random() < 0.25),
    }
    return x, y, float(rng.choice([0, 0.003, 0.05])), float(rng.choice([0, 0, 0.3])), model


def check_solution(x, y, solution, slope, loss, output_bias=True, skip=False, **biases):
    """Both bounds, from the network and the dual alone. P(u) is sampled."""
    net, u, decay, n = solution.network, solution.dual, solution.weight_decay, len(y)
    penalised, bare = biases.get("penalize_biases", False), biases.get("bias") == "none"
    assert (
        (output_bias or net.c == 0) and (net.v is not None) == skip and not (bare and net.b.any())
    )
    z = x @ net.w.T + net.b
    f = np.maximum(z, slope * z) @ net.a + net.c + (x @ net.v if skip else 0)
    norm = ((net.w**2).sum() + (net.a**2).sum() + penalised * (net.b**2).sum()) / 2
    share = np.clip(n * decay * u * y, 1e-300, None)
    with np.errstate(all="ignore"):
        losses, duals = {
            "squared": ((f - y) ** 2 / 2, n * decay * u * y - (n * decay * u) ** 2 / 2),
            "logistic": (np.logaddexp(0, -y * f), entr(share) + entr(1 - share)),
            "hinge": (np.maximum(1 - y * f, 0), share),
            "exponential": (np.exp(-y * f), share + entr(share)),
        }[loss]
    if not decay:
        assert (np.abs(f - y) if loss == "squared" else 1 - y * f).max() < 1e-6
    upper, lower = (losses.mean() + decay * norm, duals.mean()) if decay else (norm, u @ y)
    assert np.allclose([upper, lower], [solution.objective, solution.lower_bound], 1e-7, 1e-13)
    assert loss == "squared" or (u * y).min() >= 0
    assert loss not in ("logistic", "hinge") or share.max() <= 1 + 1e-12
    free = np.column_stack([np.full(n, output_bias or not (penalised or bare)), skip * x])
    assert (np.abs(u @ free) <= 1e-10 * (np.abs(u) @ np.abs(free)) + 1e-14).all()
    points = np.column_stack([x, np.full(n, penalised)])
    w = np.vstack(
        [
            np.column_stack([net.w, penalised * net.b]),
            np.random.default_rng(0).normal(size=(500, x.shape[1] + 1)),
        ]
    )
    w[:, -1] *= penalised
    z = points @ (w[w.any(axis=1)] / np.linalg.norm(w[w.any(axis=1)], axis=1, keepdims=True)).T
    z = z if penalised or bare else (z[:, None] - z).reshape(n, -1)
    assert np.abs(u @ np.maximum(z, slope * z)).max() <= 1 + 1e-9
