"""`lbfgs` against `torch.optim.LBFGS`, and its promises."""

import numpy as np
import pytest
import torch
from small_models import draw_small_model

import lightning_perceptra as lp

BOTH = {"optimizer": ["lbfgs", "torch.optim.LBFGS"]}


def weights(run):
    return run.module.weights.detach()


def agreement(seed):
    """By member: whether it has PyTorch's weights, and whether PyTorch's survive a rounding."""
    x, y, settings = draw_small_model(seed)
    rng = np.random.default_rng([seed, 1])
    smooth_mean_field = "parametrization" in settings and "relu" not in settings["activation"]
    settings["weight_decay"] = 0.01 * rng.integers(2) * (not smooth_mean_field)
    settings |= {"lr": rng.choice([1, 1, 0.03, 30]), "schedule": rng.choice(["constant", "cosine"])}
    settings |= {"batch_size": [None, None, 4][seed % 3], "options": {"history_size": 3}}
    variants = {
        f"{k}": {"optimizer": "torch.optim.LBFGS", "perturbation": k * 1e-15} for k in range(4)
    }
    variants["ours"] = {"optimizer": "lbfgs"}
    run = lp.train(x, y, steps=6, seeds=2, variants=variants, backend="batched", **settings)
    theirs, *others, ours = weights(run).numpy().reshape(5, 2, -1)
    stable = np.isclose(others, theirs, 1e-9, 1e-9, equal_nan=True).all((0, 2))
    return np.isclose(ours, theirs, 1e-7, 1e-7, equal_nan=True).all(1), stable


def test_the_iterates_are_pytorchs_to_rounding():
    # Where the loss is linear along the line, the line search's branches hang on the last bit.
    same, stable = np.concatenate(list(map(agreement, range(30))), axis=1)
    assert stable.mean() > 0.85
    assert same[stable].all()


def test_it_converges_as_pytorchs_does_on_a_quadratic():
    settings = {"freeze": "hidden", "weight_decay": 0.1, "width": 20}
    run = lp.train(lp.TeacherStudent(3, n=40), steps=150, grid=BOTH, **settings)
    assert run.results["objective"][0] == pytest.approx(run.results["objective"][1], rel=1e-12)


@pytest.mark.parametrize(
    "settings", [{}, {"batch_size": 8}, {"precision": "float32", "parametrization": "mean_field"}]
)
def test_a_member_depends_on_no_neighbour_thread_or_pause(settings):
    options = {"optimizer": "lbfgs", "width": 20, "weight_decay": 0.01, **settings}
    data = lp.Convex1D(batch_size=options.pop("batch_size", None))
    alone = lp.train(data, steps=300, seeds=[3], threads=1, **options)
    options |= {"seeds": 600 if not settings else 5, "threads": 2, "out": "run"}
    lp.train(data, steps=37, callbacks=[lp.LossMonitor(every=3)], **options)
    assert torch.equal(weights(lp.train(data, steps=300, **options))[3], weights(alone)[0])


def test_it_goes_on_from_the_state_of_pytorchs_as_earlier_checkpoints_hold_it():
    options = {"width": 5, "output_bias": False, "activation": "tanh", "backend": "batched"}
    lp.train(lp.Convex1D(), steps=5, optimizer="torch.optim.LBFGS", out="run", **options)
    checkpoint = torch.load("run/last.ckpt")
    checkpoint["perceptra"]["settings"]["optimizer"] = "lbfgs"
    torch.save(checkpoint, "run/last.ckpt")
    resumed = lp.train(lp.Convex1D(), steps=9, optimizer="lbfgs", out="run", **options)
    whole = lp.train(lp.Convex1D(), steps=9, optimizer="torch.optim.LBFGS", **options)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=1e-9, atol=1e-9)


def test_a_diverged_member_stops_and_harms_no_other():
    run = lp.train(lp.Convex1D(), steps=20, optimizer="lbfgs", grid={"lr": [1e200, 1]})
    assert run.results[["status", "step"]].values.tolist() == [["diverged", 1], ["ok", 20]]
    alone = lp.train(lp.Convex1D(), steps=20, optimizer="lbfgs")
    assert torch.equal(weights(run)[1], weights(alone)[0])
