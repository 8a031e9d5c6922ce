"""The optimal bump against reference values, quadrature and a linear program."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander
from scipy.integrate import quad
from scipy.optimize import linprog
from scipy.special import beta

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.theory.bump import MAX_DIM, STRETCH_RANGE, fit_stretch, optimal_bump


@pytest.mark.parametrize(
    ("dim", "seminorm", "quarter", "half", "lipschitz"),
    [
        (1, 4, 0.75, 0.5, 1),
        (3, 16, 0.625, 0.25, 1.5),
        (5, 29.576654870916, 0.5014778477, 0.1223753227, 1.9940886),
        (7, 43.545413513745, 0.3984325536, 0.0677296656, 2.4181821),
        (15, 100.25674859651, 0.1890373356, 0.0089669508, 3.6988014),
        (31, 214.30514970668, 0.0611593408, 0.0003292925, 5.4434048),
    ],
)
def test_reference_values(dim, seminorm, quarter, half, lipschitz):
    bump = optimal_bump(dim)
    assert bump.seminorm == pytest.approx(seminorm, rel=1e-12)
    assert bump.profile([0, 0.25, -0.5, 1, 9]) == pytest.approx([1, quarter, half, 0, 0], abs=1e-10)
    assert bump.lipschitz == pytest.approx(lipschitz, abs=1e-7)


@pytest.mark.parametrize("dim", [3, 9, 101, MAX_DIM])
def test_the_profile_is_the_mean_of_the_ridge_and_steepest_at_the_origin(dim):
    bump = optimal_bump(dim)
    for r in [0.02, 0.3, 1, 2.5]:
        mean, _ = quad(
            lambda t, r=r: bump.ridge(r * t) * (1 - t * t) ** ((dim - 3) / 2),
            0,
            1,
            points=bump.knots[bump.knots < r] / r,
            limit=1000,
        )
        assert bump.profile(r) == pytest.approx(2 * mean / beta(0.5, (dim - 1) / 2), abs=1e-9)
    slopes = np.diff(bump.profile(np.linspace(0, 1, 1001))) * 1000
    assert np.abs(slopes).max() == pytest.approx(bump.lipschitz)


def test_no_measure_on_a_grid_is_cheaper():
    s = np.sin(np.linspace(0, np.pi / 2, 1500))
    moments = np.vstack([s, chebvander(s, 20)[:, ::2].T])
    cost = linprog(np.full(2 * len(s), 2), A_eq=np.hstack([moments, -moments]), b_eq=np.eye(12)[0])
    assert 1 <= cost.fun / optimal_bump(21).seminorm < 1 + 1e-4


def test_the_seminorm_approaches_bernsteins_constant():
    assert 2 * (MAX_DIM - 1) / optimal_bump(MAX_DIM).seminorm == pytest.approx(0.2801694990, 1e-5)


@pytest.mark.parametrize(("dim", "cause"), [(4, "odd"), (0, "from 1"), (MAX_DIM + 2, "to 501")])
def test_other_dimensions_are_refused(dim, cause):
    with pytest.raises(PerceptraError, match=cause):
        optimal_bump(dim)


def test_the_stretch_is_recovered():
    profile, radii = optimal_bump(15).profile, np.linspace(0, 7, 71)
    stretches = np.array([[0.6, 1, 2.7], [9, 40, 0.1]])
    curves = profile(radii / stretches[..., None])
    fit = fit_stretch(profile, radii, curves)
    assert fit.stretch == pytest.approx(np.clip(stretches, *STRETCH_RANGE), rel=1e-6)
    assert fit.on_edge.tolist() == [[False] * 3, [False, True, True]]
    assert fit.raw_error == pytest.approx(np.abs(curves - profile(radii)).max(-1))
    assert fit.stretched_error[0] == pytest.approx(0, abs=1e-6)


def test_the_stretch_survives_an_outlier_and_a_diverged_neighbour():
    profile, radii = optimal_bump(3).profile, np.linspace(0, 7, 71)
    curve = profile(radii / 3) + 0.2 * (radii == 7)
    fit = fit_stretch(profile, radii, [curve, curve * np.nan])
    assert (fit.stretch[0], fit.stretched_error[0]) == pytest.approx((3, 0.2), rel=1e-4)
    assert fit.stretch[0] == fit_stretch(profile, radii, curve).stretch
    assert np.isnan(fit.stretch[1]) and not fit.on_edge[1]
    assert np.isnan(fit_stretch(profile, radii, curve * np.nan).raw_error)
