"""The generalization study."""

import numpy as np
import pytest
from scipy.stats import chi, norm
from verdicts import check_flips, claims_of, runs

from lightning_perceptra import PerceptraError, TeacherStudent, run_study
from lightning_perceptra.experiments import generalization as study


@pytest.mark.parametrize("claim", claims_of("generalization"), ids=lambda claim: claim.claim[:40])
def test_each_verdict_can_flip(claim):
    table = runs(dim=[2, 8], n=[16, 256]).eval("exact = dim < 3")
    table = table.assign(sample_bound=5 / table["n"] ** 0.5, mean_bound=6 / table["n"] ** 0.5)
    true, false = (table.assign(complexity=table["n"] ** power) for power in (-0.5, 0.1))
    check_flips(
        claim, ["dim", "n"], *(t.eval("least_constant = complexity") for t in (true, false))
    )


@pytest.mark.parametrize("dim", [1, 2])
def test_suprema_against_a_grid_of_neurons(dim):
    rng = np.random.default_rng(dim)
    x, signs = rng.standard_normal((7, dim)), rng.choice([-1.0, 1.0], (6, 7))
    angles = np.linspace(0, 2 * np.pi, 2 if dim == 1 else 2000, endpoint=False)
    z = np.column_stack([np.cos(angles), np.sin(angles)])[:, :dim] @ x.T
    b = np.pad(-z, [(0, 0), (0, 1)])[..., None]  # a kink on each point, and one at the origin
    sums = (np.maximum(z[:, None] + b, 0) - np.maximum(b, 0)) @ signs.T
    values, exact = study.suprema(x, signs)
    assert exact and values == pytest.approx(np.abs(sums).max((0, 1)) / 7, rel=3e-3)


def test_closed_forms_against_quadrature():
    z = np.linspace(-9, 9, 18_001)
    outputs = np.maximum(z + study.BIASES[:, None], 0) - np.maximum(study.BIASES[:, None], 0)
    assert study.neuron_risk(study.BIASES) == pytest.approx(outputs**2 @ norm.pdf(z) / 1000, 1e-6)
    assert study.mean_norm(5) == pytest.approx(chi.mean(5))


def test_neuron_gap_is_whole_in_an_unseen_direction_and_small_on_quantiles():
    assert study.neuron_gap(np.random.default_rng(0).standard_normal((4, 8))) == pytest.approx(1)
    assert 0 < study.neuron_gap(norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]) < 1e-3


def test_other_inputs_are_refused():
    data = TeacherStudent(inputs="ball")
    with pytest.raises(PerceptraError, match="gaussian inputs"):
        study.trained_gap(data.teacher, data, {})


def test_a_tiny_run_measures_the_gap_and_draws():
    sweep = {"dim": [1, 3], "n": [8, 16], "seed": [0]}
    tiny = {"max_steps": 5, "seeds": 1, "n_test": 50, "sweep.dim": [3], "sweep.n": [8, 16]}
    tiny |= {f"tables.{name}.sweep": sweep for name in ("rademacher", "worst_gap")}
    found = run_study(
        "generalization", "s", False, tiny | {"tables.rademacher.args.draws": 2}, False
    )
    assert found.tables["rademacher"]["exact"].tolist() == [True, True, False, False]
    assert found.verdicts[0]["verdict"] == "holds" and "unfinished" in found.verdicts[-1]["reason"]
    row = found.table.iloc[0]
    net, data = found.network(row), found.data(row)
    test, train = (np.mean((net(x) - y) ** 2) for x, y in (data.test, data.train))
    assert row["gap"] == pytest.approx(test - train)
    (rademacher, _), (gaps, _) = study.figures(found).values()
    assert [len(rademacher.axes), len(gaps.axes)] == [3, 4]
    complexity = found.tables["rademacher"].query("dim == 1")[["n", "complexity"]]
    assert rademacher.axes[0].lines[1].get_xydata() == pytest.approx(complexity.to_numpy())
    trained = found.table[["n", "gap"]].abs()
    assert gaps.axes[2].lines[1].get_xydata() == pytest.approx(trained.to_numpy())
