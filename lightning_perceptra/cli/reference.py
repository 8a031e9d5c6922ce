"""`perceptra reference`: the exact radial bump or Gaussian in a given dimension."""

from typing import Any

import numpy as np

from lightning_perceptra.cli.main import Parser
from lightning_perceptra.io.files import to_json
from lightning_perceptra.theory import bump, gaussian

_RADII = np.arange(201) / 200


def _bump(dim: int) -> dict[str, Any]:
    optimum = bump.optimal_bump(dim)
    return {
        "seminorm": optimum.seminorm,
        "lipschitz": optimum.lipschitz,
        "knots": optimum.knots,
        "masses": optimum.masses,
        "radii": _RADII,
        "profile": optimum.profile(_RADII),
        "ridge": optimum.ridge(_RADII),
    }


def _gaussian(dim: int) -> dict[str, Any]:
    radii = 2 * _RADII
    return {
        "seminorm": gaussian.seminorm(dim),
        "barron_constant": gaussian.barron_constant(dim),
        "inflections": gaussian.inflections(dim),
        "radii": radii,
        "profile": np.exp(-np.pi * radii**2),
        "ridge": gaussian.ridge(dim, radii),
    }


_REFERENCES = {
    "bump": (_bump, "The optimal radial bump"),
    "gaussian": (_gaussian, "The Gaussian exp(−π|x|²)"),
}


def run(command: str, arguments: list[str]) -> None:
    """Print one reference, as a short table or as JSON."""
    parser = Parser(command)
    parser.add_argument("reference", choices=list(_REFERENCES), help="the function to compute")
    parser.add_argument(
        "--dim",
        type=int,
        required=True,
        help=f"input dimension: odd and at most {bump.MAX_DIM} for the bump, "
        f"at most {gaussian.MAX_DIM} for the Gaussian",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, in full")
    options = parser.parse_args(arguments)
    compute, title = _REFERENCES[options.reference]
    result = compute(options.dim)
    if options.json:
        print(to_json({"reference": options.reference, "dim": options.dim, **result}))
        return
    print(f"{title} in dimension {options.dim}\n")
    for name, value in result.items():
        if isinstance(value, float):
            print(f"{name:<16} {value:.11g}")
    print("\nf(x) is the mean of g(ν·x) over unit vectors ν.\n")
    print(f"{'r':>5} {'profile f(r)':>15} {'ridge g(r)':>15}")
    for r, f, g in np.column_stack([result[key] for key in ("radii", "profile", "ridge")])[::10]:
        print(f"{r:5.2f} {f:z15.10f} {g:z15.10f}")
