"""The descent study."""

import numpy as np
import pytest
import torch
from study_checks import flipped, full_plan

from lightning_perceptra import PerceptraError, run_study
from lightning_perceptra.experiments.descent import curves, figures, quadratic


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tiny = {"params.decays": [0.1], "params.seeds": range(5), "params.problem.width": 8}
    return run_study("descent", tmp_path_factory.mktemp("descent"), overrides=tiny, report=False)


def test_hessian_and_minimiser_against_autograd():
    rng = np.random.default_rng(0)
    hidden, y = rng.random((20, 4)), rng.standard_normal(20)

    def objective(theta):
        residuals = torch.tensor(hidden) @ theta[:-1] + theta[-1] - torch.tensor(y)
        return (residuals**2).mean() / 2 + 0.3 * (theta[:-1] ** 2).sum() / 2

    hessian, best = quadratic(hidden, y, 0.3)
    at = torch.tensor(best)
    assert hessian == pytest.approx(torch.autograd.functional.hessian(objective, at).numpy())
    assert torch.autograd.functional.jacobian(objective, at).abs().max() < 1e-12


def test_the_engine_contracts_up_to_two_over_beta_and_no_further(results):
    assert [results.verdicts[i]["verdict"] for i in (0, 2, 3, 4)] == ["holds"] * 4
    ends = results.tables["outcomes"]
    assert ends["diverged"].tolist() == (ends["step"] > 2).tolist()
    assert ends.loc[ends["step"] == 2, "factor"].tolist() == pytest.approx([1] * 5)
    assert ends.loc[ends["step"] > 1, "over_bound"].isna().all()


def test_each_verdict_can_flip(results):
    cases = [
        ({"over_bound": 0.99}, {"over_bound": lambda t: np.where(t["seed"] == 3, 1.01, 0.5)}),
        ({"speedup": 2.0}, {"speedup": 1.0}),
        ({"distance": 1e-9}, {"distance": lambda t: np.where(t["step"] > 1.9, 0.1, 0)}),
        ({"diverged": 1}, {"diverged": lambda t: t["step"] > 2.05}),
        ({"closed_form_error": 1e-13}, {"closed_form_error": 1e-6}),
    ]
    assert flipped(results, cases) == [["holds", "fails"]] * 5


def test_figures(results):
    drawn = figures(results)
    assert [len(figure.axes) for figure, _ in drawn.values()] == [2, 2]
    run = results.tables["curves"]
    for column in ("seed", "weight_decay"):
        run = run[run[column] == run[column].iloc[0]]
    run = run[run["step"] == run["step"].min()]
    for line, column in zip(
        drawn["contraction"][0].axes[0].lines, ["distance", "bound"], strict=False
    ):
        assert line.get_xydata() == pytest.approx(run[["t", column]].to_numpy())
    crosses = [line for line in drawn["contraction"][0].axes[1].lines if line.get_marker() == "x"]
    assert len(crosses) == 4


def test_bad_settings_are_refused():
    with pytest.raises(PerceptraError, match="weight_decay is 0"):
        curves(0, 0, [1], 8, 2, 16, 1)
    with pytest.raises(PerceptraError, match="number of updates"):
        curves(1e-14, 0, [1], 32, 2, 16, 1)
    with pytest.raises(PerceptraError, match="only tables, which ignore seeds"):
        run_study("descent", overrides={"seeds": 3})


def test_full_scale_plans():
    assert full_plan("descent") == (0, ["outcomes", "curves"])
