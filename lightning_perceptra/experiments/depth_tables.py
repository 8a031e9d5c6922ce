"""What the depth-separation study computes without training."""

from typing import Any

import numpy as np

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import check_count
from lightning_perceptra.networks.initializers import he
from lightning_perceptra.theory import sawtooth
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.piecewise import PiecewiseLinear

MAX_SEARCH_K = 12  # beyond this, one gradient of the error takes too long


def construction(k: int) -> dict[str, float]:
    """Measurements of the deep network for Tᵏ. `seminorm` is what one hidden layer would need."""
    net = sawtooth.sawtooth_network(check_count("k", k, 2))
    f = PiecewiseLinear.from_network(net)
    return {
        "units": sum(net.widths),
        "l1_error": f.l1_distance(sawtooth.sawtooth_function(k)),
        "pieces": f.pieces,
        "weight_norm": float(net.weight_norm()),
        "seminorm": f.seminorm,
    }


def separation(level: int, restarts: int) -> dict[str, float]:
    """Bounds on the least error against T^(L² + 2) with L = `level` layers and 2ᴸ units."""
    level = check_count("level", level, 2, 4)
    k, units = level**2 + 2, 2**level
    # Π (m_l + 1) is largest when all layers are used, and share the units evenly.
    most = sawtooth.piece_bound((units + layer) // level for layer in range(level))
    return {
        "k": k,
        "units": units,
        "piece_bound": most,
        "lower_bound": sawtooth.l1_lower_bound(k, most),
        "sharp_bound": sawtooth.l1_sharp_bound(k, most),
        "upper_bound": shallow(k, units, restarts)["upper_bound"],
        "deep_error": construction(k)["l1_error"],
    }


def shallow(k: int, width: int, restarts: int) -> dict[str, float]:
    """Bounds on the least error of one hidden layer against Tᵏ."""
    found = best_shallow_fit(k, width, restarts if k <= MAX_SEARCH_K else 0)
    return {
        "k": k,
        "lower_bound": sawtooth.l1_lower_bound(k, sawtooth.piece_bound([width])),
        "upper_bound": _error(found, k),
        "constructed": sawtooth.shallow_fit_error(k, width),
    }


def random_pieces(depth: int, width: int, seed: int) -> dict[str, float]:
    """The pieces on ℝ of a network with He's weights and random biases."""
    widths = [check_count("width", width)] * check_count("depth", depth)
    weights, biases = zip(*he(np.random.default_rng(seed), [1, *widths, 1]), strict=True)
    pieces = PiecewiseLinear.from_network(DeepNetwork(weights, biases)).pieces
    return {"pieces": pieces, "piece_bound": float(sawtooth.piece_bound(widths))}


def limits(data: Any, row: Any) -> dict[str, float]:
    """Both floors on the L¹ error of any function with as many pieces as this trained network."""
    floors = {"lower_bound": sawtooth.l1_lower_bound, "sharp_bound": sawtooth.l1_sharp_bound}
    known = np.isfinite(row["pieces"])
    return {
        k: floor(data.k, int(row["pieces"])) if known else np.nan for k, floor in floors.items()
    }


def best_shallow_fit(k: int, width: int, restarts: int) -> Perceptron:
    """The best of `shallow_fit` and of local searches on the exact L¹ error. It is not certified.

    Each search starts from a least-squares fit, with neurons that face either way. Their kinks are
    near consecutive corners of Tᵏ, or in every third search near any of them.
    """
    from scipy.optimize import minimize

    nets = [sawtooth.shallow_fit(k, width)]
    count, m, rng = 2**k, nets[0].width, np.random.default_rng([k, width])
    for restart in range(check_count("restarts", restarts, 0) if m < count else 0):
        # Lengths are in pieces of Tᵏ, so that its slopes are ±1.
        corners = rng.permutation(count - 1)[:m] if restart % 3 == 2 else np.arange(m)
        facing, kinks = rng.choice(np.array([-1.0, 1.0]), m), corners + rng.normal(1, 0.1, m)
        x = np.linspace(0, count, 4 * count + 1)
        features = np.c_[np.maximum(facing * (x[:, None] - kinks), 0), np.ones(len(x))]
        start = np.r_[kinks, np.linalg.lstsq(features, sawtooth.sawtooth(k, x / count))[0]]
        found = minimize(l1_gradient, start, (facing, k), "BFGS", True, options={"maxiter": 300}).x
        nets.append(
            Perceptron(facing[:, None], -facing * found[:m] / count, count * found[m:-1], found[-1])
        )
    return min(nets, key=lambda net: _error(net, k))


def l1_gradient(theta: Array, facing: Array, k: int) -> tuple[float, Array]:
    """∫ |g(x) − Tᵏ(x/2ᵏ)| over [0, 2ᵏ], and its gradient in θ = (s [m], a [m], c).

    g(x) = c + Σ a_j σ(facing_j (x − s_j)). Between corners, kinks and crossings every integrand is
    affine, so the midpoint rule is exact.
    """
    count, (kinks, a) = 2**k, np.split(theta[:-1], 2)

    def at(x: Array) -> tuple[Array, Array]:
        hidden = np.maximum(facing * (x[:, None] - kinks), 0)
        return hidden, hidden @ a + theta[-1] - (1 - np.abs(x % 2 - 1))

    x = np.sort(np.concatenate([np.arange(count + 1), kinks.clip(0, count)]))
    gap = at(x)[1]
    i = np.flatnonzero(gap[:-1] * gap[1:] < 0)
    x = np.sort(np.concatenate([x, x[i] + (x[i + 1] - x[i]) * gap[i] / (gap[i] - gap[i + 1])]))
    hidden, gap = at((x[:-1] + x[1:]) / 2)
    signed = np.sign(gap) * np.diff(x)
    parts = -facing * a * (signed @ (hidden > 0)), signed @ hidden, [signed.sum()]
    return float(signed @ gap), np.concatenate(parts)


def _error(net: Perceptron, k: int) -> float:
    return PiecewiseLinear.from_perceptron(net).l1_distance(sawtooth.sawtooth_function(k))
