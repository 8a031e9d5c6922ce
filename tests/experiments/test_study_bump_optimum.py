"""The study bump-optimum, small: its distances are right, and its verdicts can go either way."""

import pytest

import lightning_perceptra as lp

SMALL = {"width": 24, "n": 15, "sweep.dim": [3], "max_steps": 3000}
SMALL |= {"tables.optimum.sweep.dim": [{"dim": 3, "sizes": [10, 40]}]}


def test_distances_are_from_the_optimum_of_the_members_own_sample():
    found = lp.run_study("bump-optimum", "out", overrides=SMALL)
    x, y = lp.RadialBump(3, 15).train
    decayed, plain = found.select(weight_decay=0.003), found.select(weight_decay=0)
    assert decayed["distance"].tolist() == pytest.approx(
        decayed["optimality_gap"].tolist(), abs=2e-6
    )
    least = lp.solve(x, y).objective
    assert plain["distance"].tolist() == pytest.approx(
        (plain["seminorm"] / least - 1).tolist(), abs=1e-5
    )
    verdicts = [verdict["verdict"] for verdict in found.verdicts]
    assert verdicts[:2] == ["fails", "holds"] and verdicts[4:] == ["holds", "holds", "fails"]
    claims = [lp.Claim.read(spec) for spec in found.config["claims"]]
    assert found.judge(claims[0], found.table.assign(distance=0.01))["verdict"] == "holds"
    assert found.judge(claims[1], found.table.assign(objective=0.0))["verdict"] == "fails"
    assert (
        found.judge(claims[4], found.tables["optimum"].assign(lower_bound=17))["verdict"] == "fails"
    )
