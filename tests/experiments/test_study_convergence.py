"""The convergence study."""

import numpy as np
import pandas as pd
import pytest
from verdicts import check_flips, claims_of, runs

from lightning_perceptra import Convex1D, GaussianBarron, PerceptraError, TeacherStudent, run_study
from lightning_perceptra.experiments.convergence import figures
from lightning_perceptra.experiments.convergence_errors import errors
from lightning_perceptra.solvers.optimum import max_weight_decay
from lightning_perceptra.studies.config import load_study
from lightning_perceptra.studies.statistics import slope
from lightning_perceptra.theory.bounds import schedule_converges
from lightning_perceptra.theory.perceptron import Perceptron

ROW = {"weight_decay": 0.002, "objective": 0.01}
ZERO = Perceptron([[1.0]], [0], [0], 0)


@pytest.mark.parametrize("claim", claims_of("convergence"), ids=lambda claim: claim.metric)
def test_each_verdict_can_flip(claim):
    table = runs(variant=["theorem", "fast_decay", "constant_decay", "one_neuron"], size=[64, 256])
    theorem = table["variant"].isin(["theorem", "fast_decay"])

    def world(converges):
        error = table["size"] ** np.where(converges, -0.8, 0.1)
        names = [
            "l1_error",
            "l2_error",
            "l4_error",
            "uniform_error",
            "least_constant",
            "lp_constant",
        ]
        columns = dict.fromkeys(names, error) | {"scaled_objective": 2 - error}
        columns |= {f"exact_{name}": values for name, values in columns.items()}
        return table.assign(
            n=table["size"],
            least_seminorm=2,
            exact_gap=error,
            noise_ratio=1 / error,
            width_ratio=1 / error,
            **columns,
        )

    check_flips(claim, ["variant", "size"], world(theorem), world(~theorem))


@pytest.mark.parametrize("full", [False, True])
def test_the_schedule_is_one_that_the_theorem_allows(full):
    parts = load_study("convergence", full, {})["parts"]
    for part, data in (("line", Convex1D()), ("plane", TeacherStudent(2, n=200))):
        sizes = pd.DataFrame(parts[part]["sweep"]["size"])
        n, m, decay = sizes["n"], sizes["m"], sizes["decay"]
        assert schedule_converges(slope(n, m), -slope(n, decay))
        assert (decay * n**0.5 / np.log(n)).is_monotonic_increasing
        assert (decay * m).is_monotonic_increasing and (decay * m > 1).all()
        assert decay.max() < max_weight_decay(*data.train).value / (4 if part == "line" else 1)
    assert (decay > np.log(n) / n**0.5).tolist() == [False, True, True, True]


def test_errors_of_the_zero_function_against_closed_forms():
    found = errors(ZERO, Convex1D(), ROW)
    norms = {f"l{p}_error": ((2 ** (p + 1) - 1) / (p + 1)) ** (1 / p) for p in (1, 2, 4)}
    terms = {"approximation_term": 4 * 7 / 3, "regularization_term": 0.004}
    terms["estimation_term"] = 4 * (1.5 + 1 / 12) * np.log(30) / np.sqrt(30)
    expected = norms | terms | {"uniform_error": 3, "least_seminorm": 2, "scaled_objective": 5}
    expected |= {"least_constant": 7 / 3 / sum(terms.values()), "exact_scaled_objective": 1.958}
    expected["lp_constant"] = norms["l4_error"] / (2.1**0.75 * norms["l2_error"] ** 0.25)
    assert {name: found[name] for name in expected} == pytest.approx(expected)

    found = errors(ZERO, GaussianBarron(1, "gaussian", n=30), ROW)
    expected = {f"l{p}_error": (1 + 2 * np.pi * p) ** (-0.5 / p) for p in (1, 2, 4)}
    expected |= {"uniform_error": 1, "least_seminorm": 6.08138760427}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_errors_in_the_plane_against_closed_forms():
    data = TeacherStudent(2, n=20)
    net = data.teacher  # with one more neuron σ(w·x), whose moments are half a Gaussian's
    more = Perceptron([*net.w, [0.6, 0.8]], [*net.b, 0], [*net.a, 1], 0)
    expected = {"l1_error": (2 * np.pi) ** -0.5, "l2_error": 0.5**0.5, "l4_error": 1.5**0.25}
    found = errors(more, data, ROW)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert found["uniform_error"] == pytest.approx(3, rel=0.01)
    assert found["least_seminorm"] == pytest.approx(2)


@pytest.mark.parametrize(
    "data", [Convex1D("square"), Convex1D(noise=0.1), GaussianBarron(1, "ball"), GaussianBarron(2)]
)
def test_data_with_another_limit_or_law_are_refused(data):
    with pytest.raises(PerceptraError, match="This study"):
        errors(ZERO, data, ROW)


def test_a_tiny_run_draws_and_agrees_on_the_exact_minimum():
    sizes = [{"n": 16, "m": 4, "decay": 0.008}, {"n": 32, "m": 8, "decay": 0.006}]
    sizes = [size | {"fast_m": 2, "fast_decay": 0.001} for size in sizes]
    tiny = {"max_steps": 5, "seeds": 1, "sweep.size": sizes}
    found = run_study("convergence", "s", overrides=tiny, report=False)
    assert {verdict["verdict"] for verdict in found.verdicts} == {"inconclusive"}
    rows = found.select(problem="gap")
    assert rows["width"].tolist() == [4, 8, 2, 2, 4, 8, 1, 1]
    assert rows["weight_decay"].tolist() == [0.008, 0.006, 0.001, 0.001, 0.01, 0.01, 0.008, 0.006]
    gaps = found.table["exact_gap"]
    assert gaps.tolist() == pytest.approx(found.table["optimality_gap"].tolist())
    (errors, _), (bound, _) = figures(found).values()
    assert [len(errors.axes), len(bound.axes)] == [12, 9]
    first = found.select(problem=found.table["problem"].iloc[0], variant="theorem")
    for figure, column in ((errors, "l1_error"), (bound, "scaled_objective")):
        assert figure.axes[0].lines[0].get_xydata() == pytest.approx(
            first[["n", column]].to_numpy()
        )
