"""Statistics and verdicts, with no training."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import quantile_test

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.studies.claims import Claim
from lightning_perceptra.studies.config import load_study
from lightning_perceptra.studies.statistics import fit_rate, median_interval, seeds_needed


@pytest.mark.parametrize("n", [5, 6, 8, 13, 40])
def test_interval_is_scipys(n):
    values = np.random.default_rng(n).standard_cauchy(n)
    interval = median_interval(values, 0.9)
    assert interval[1:3] == tuple(quantile_test(values).confidence_interval(0.9))
    assert interval.median == np.median(values)


def test_stated_coverage_is_met_on_skewed_values():
    found = [median_interval(x) for x in np.random.default_rng(0).lognormal(size=(2000, 8))]
    assert np.mean([i.low < 1 < i.high for i in found]) == pytest.approx(
        found[0].coverage, abs=0.02
    )


@pytest.mark.parametrize("confidence", [0.5, 0.75, 0.9, 0.95, 0.99])
def test_too_few_seeds_give_the_whole_line(confidence):
    n = seeds_needed(confidence)
    assert median_interval(range(n), confidence)[1:3] == (0, n - 1)
    assert median_interval(range(n - 1), confidence)[1:3] == (-np.inf, np.inf)


def test_rate_of_power_laws():
    x = np.array([10.0, 100, 1000])
    rate = fit_rate(x, [c * x**p for c, p in enumerate([-0.4, -0.45, -0.5, -0.55, -0.6], 1)])
    assert rate[:3] == pytest.approx((-0.5, -0.6, -0.4))


def members(seeds=5, **axes):
    table = pd.MultiIndex.from_product([*axes.values(), range(seeds)], names=[*axes, "seed"])
    return table.to_frame(index=False).assign(diverged=False, finished=True, unfinished=None)


def test_pairs_see_what_the_spread_of_seeds_hides():
    table = members(variant=["a", "b"], gain=[1, 2])
    table["error"] = 100 * table["seed"] + 7 * table["gain"] - (table["variant"] == "a")
    claim = Claim("a wins", "error", below=0, where={"variant": "a"}, versus={"variant": "b"})
    verdict = claim.judge(table.sample(frac=1, random_state=0), ["variant", "gain"])
    assert verdict["verdict"] == "holds"
    assert [group["values"] for group in verdict["evidence"]] == [[-1] * 5] * 2


def test_rate_claim_fits_each_variant():
    table = members(variant=["fast", "slow"], n=[10, 100, 1000])
    table["error"] = (1 + table["seed"]) * table["n"] ** np.where(
        table["variant"] == "fast", -1, -0.1
    )
    verdict = Claim("rate", "error", below=-0.5, rate="n").judge(table, ["variant", "n"])
    found = [(g["group"], g["verdict"], round(g["median"], 9)) for g in verdict["evidence"]]
    assert found == [("fast", "holds", -1), ("slow", "fails", -0.1)]


@pytest.mark.parametrize("bound", [{"below": 10}, {"above": -10}, {"above": 10}])
def test_diverged_members_never_decide(bound):
    table = members().assign(error=1.0)
    table.loc[0, ["error", "diverged", "finished"]] = np.nan, True, False
    verdict = Claim("c", "error", **bound).judge(table, [])
    assert verdict["verdict"] == "inconclusive"
    assert verdict["reason"].endswith("10: 1 of 5 diverged")
    assert Claim("c", "diverged", below=0.5, every=True).judge(table, [])["verdict"] == "fails"


def test_few_seeds_and_straddling_intervals_are_inconclusive():
    claim = Claim("c", "seed / 2", below=1)
    assert "5 seeds are needed" in claim.judge(members(2), [])["reason"]
    assert "includes the bound" in claim.judge(members(5), [])["reason"]


def test_ambiguous_pairs_are_refused():
    table = members(variant=["a", "b", "c"]).assign(error=1.0)
    claim = Claim("c", "error", 0, where={"variant": "a"}, versus={"variant": ["b", "c"]})
    with pytest.raises(PerceptraError, match="several partners"):
        claim.judge(table, ["variant"])


@pytest.mark.parametrize("spec", load_study("convex-1d", False, {})["claims"])
def test_each_convex_verdict_can_flip(spec):
    axes = {"part": ["grid"], "variant": ["sgd", "momentum", "adam", "lbfgs"]}
    axes |= {"weight_decay": [0, 0.005], "gain": [0.5, 5]}
    table = members(8, **axes)
    rough = (table["gain"] == 5) & (table["weight_decay"] == 0)

    def verdict(rough, **changes):
        rows = table.assign(excess=np.where(rough, 10, 0.01), seminorm=np.where(rough, 22, 2))
        return Claim.read(spec).judge(rows.assign(**changes), list(axes))["verdict"]

    assert (verdict(rough), verdict(~rough)) == ("holds", "fails")
    assert verdict(rough, finished=False, unfinished="loss") == "inconclusive"


def test_a_verdict_names_the_side_whose_members_are_unknown():
    table = members(variant=["a", "b"]).assign(error=1.0)
    table.loc[[5, 6], ["finished", "unfinished"]] = False, "loss"
    table.loc[[0], ["finished", "diverged"]] = False, True
    claim = Claim("c", "error", below=1, where={"variant": "a"}, versus={"variant": "b"})
    verdict = claim.judge(table, ["variant"])
    assert verdict["reason"].endswith(
        "1 of 5 diverged, 1 of 5 partners (variant = b) unfinished: loss"
    )
    (group,) = verdict["evidence"]
    assert (group["diverged"], group["unfinished"], group["unknown_partners"]) == (1, 0, 1)
