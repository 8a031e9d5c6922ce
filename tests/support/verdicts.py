"""Made-up runs for a shipped study's claims."""

import pandas as pd

from lightning_perceptra.studies.config import load_study
from lightning_perceptra.studies.results import read_claims


def claims_of(name):
    return read_claims(load_study(name, False, {}))


def runs(**axes):
    """Five finished seeds at each point of these axes."""
    table = pd.MultiIndex.from_product([*axes.values(), range(5)], names=[*axes, "seed"])
    return table.to_frame(index=False).assign(diverged=False, finished=True, unfinished=None)


def check_flips(claim, factors, true, false):
    """The claim holds on `true`, fails on `false`, and is open if its training is unfinished."""
    assert claim.judge(true, factors)["verdict"] == "holds"
    assert claim.judge(false, factors)["verdict"] == "fails"
    untrained = ("exact_l", "exact_uniform", "exact_scaled", "noise_ratio", "width_ratio")
    if claim.table is None and not claim.metric.removeprefix("abs(").startswith(untrained):
        early = true.assign(finished=False, unfinished="loss")
        assert claim.judge(early, factors)["verdict"] == "inconclusive"
