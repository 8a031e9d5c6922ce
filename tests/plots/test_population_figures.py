from io import BytesIO

import numpy as np
import pandas as pd
import pytest

from lightning_perceptra.plots.history import group_bands, history_figure
from lightning_perceptra.plots.population import population_figures
from lightning_perceptra.plots.sheet import group_styles
from lightning_perceptra.plots.study import overview
from lightning_perceptra.theory.bump import optimal_bump
from lightning_perceptra.theory.deep import DeepNetwork
from lightning_perceptra.theory.perceptron import Perceptron
from lightning_perceptra.theory.sawtooth import sawtooth, sawtooth_network

X = np.linspace(-1, 1, 9)


def members(groups, seeds):
    names = np.repeat(groups, seeds)
    return pd.DataFrame({"member": range(len(names)), "group": names, "status": "ok"})


def random_network(dim):
    rng = np.random.default_rng(0)
    net = Perceptron(rng.normal(size=(6, dim)), rng.normal(size=6), rng.normal(size=6), 0.3)
    return DeepNetwork.from_perceptron(net)


def curves(figure, panel=0):
    return figure.axes[panel].collections[-1 if len(figure.axes[panel].lines) else 0].get_segments()


def test_the_line_figures_show_the_function_its_slope_and_its_kinks():
    net = random_network(1)
    figures = population_figures(lambda _: net, members(["a"], 1), X, X)
    ((x, y),) = [curve.T for curve in curves(figures["fit"])]
    between = np.linspace(-1, 1, 101)
    np.testing.assert_allclose(np.interp(between, x, y), net(between), atol=1e-12)
    (steps,) = curves(figures["slopes"])
    np.testing.assert_allclose(steps[::2, 1], np.diff(y) / np.diff(x), atol=1e-10)
    kinks = -net.biases[0] / net.weights[0][:, 0]
    dots = figures["slopes"].axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(np.sort(dots), np.sort(kinks[abs(kinks) < 1.3]))


def test_the_radial_figure_shows_the_mean_on_spheres_and_the_bump():
    net, x = random_network(3), 2 * np.eye(3)
    profile = optimal_bump(3).profile
    figures = population_figures(lambda _: net, members(["a"], 1), x, X[:3], profile=profile)
    np.testing.assert_allclose(
        np.sort(figures["fit"].axes[0].lines[1].get_ydata()), np.sort(net(x))
    )
    units = np.random.default_rng(1).normal(size=(100_000, 3))
    sampled = net(2 * units / np.linalg.norm(units, axis=1, keepdims=True)).mean()
    assert curves(figures["radial"])[0][-1] == pytest.approx([2, sampled], abs=0.03)
    r, exact = figures["radial"].axes[0].lines[0].get_data()
    np.testing.assert_allclose(exact[r < 0.5], 1 - 1.5 * r[r < 0.5])


@pytest.mark.parametrize("k", [3, 12])
def test_the_sawtooth_is_never_aliased(k):
    net = sawtooth_network(k)
    (figure,) = population_figures(lambda _: net, members(["a"], 1), X, X, k=k).values()
    x, y = figure.axes[0].collections[1].get_segments()[0].T
    np.testing.assert_allclose(y, sawtooth(k, x), atol=1e-9)
    assert (y > 0.999).sum() == min(16, 2 ** (k - 1))


def test_a_large_population_is_sampled_and_says_so():
    table, net, asked = members([f"$g^{{{i}" + "$" for i in range(200)], 500), random_network(1), []
    table.loc[:499, "status"] = "diverged"
    figure = population_figures(lambda i: asked.append(i) or net, table, X, X)["fit"]
    figure.savefig(BytesIO(), dpi=20)  # the names are not valid formulas
    assert len(figure.axes) == 12 and len(asked) < 200 and not curves(figure)
    assert "500 of 500 diverged" in " ".join(figure.axes[0].get_title().split())
    assert "12 of 200 groups" in figure.texts[-1].get_text()
    assert "first 16" in figure.texts[-1].get_text()


def test_history_counts_a_diverged_member_as_infinite():
    table = pd.concat([members(["a"], 3).assign(step=s, seminorm=[1, 2, 4.0]) for s in (0, 10, 20)])
    table = table.reset_index(drop=True)
    table.loc[[3, 6], ["status", "seminorm"]] = "diverged", np.nan
    table.loc[3:5, "seminorm"] = np.nan  # not measured at update 10
    steps, levels = group_bands(table, ["seminorm"])
    np.testing.assert_allclose(levels[:, 0].T, [[1.2, 2, 3.6], [np.nan] * 3, [2.4, 4, np.inf]])
    (line,) = history_figure(table).axes[0].lines
    assert list(steps) == [0, 10, 20] and line.get_xydata().tolist() == [[0, 2], [20, 4]]


def test_a_study_draws_each_group_even_if_its_members_end_at_different_updates():
    ends, table = [10, 10, 1000, 1000, 1000, 1000], members(["a", "b"], 3)
    table["train_loss"] = [1, 2, 6, 3, 4, 5.0]
    history = pd.concat(
        table[np.greater_equal(ends, step)].assign(
            step=step, train_loss=lambda t, s=step: t["train_loss"] / s
        )
        for step in (1, 10, 1000)
    )
    figures = overview(table, history, ["train_loss"])
    dots = [line.get_xdata().tolist() for line in figures["results"][0].axes[0].lines]
    assert dots == [[1, 2, 6], [3, 4, 5]]
    (axis,) = figures["training"][0].axes
    medians = [line.get_xydata().tolist() for line in axis.lines]
    assert medians == [[[1, 2], [10, 0.2], [1000, 0.006]], [[1, 4], [10, 0.4], [1000, 0.004]]]
    band = axis.collections[1].get_paths()[0].vertices
    assert np.unique(band[band[:, 0] == 1, 1]) == pytest.approx([3.2, 4.8])
    low, high = axis.get_ylim()
    assert axis.get_yscale() == "log" and 0.001 < low < 0.004 and 4 < high < 16


@pytest.mark.parametrize("value", [0, -3, np.nan, np.inf, 1e300])
def test_a_flat_or_empty_history_is_drawn(value):
    table = members(["a", "b"], 2).assign(step=0, excess=value)
    figure = history_figure(table, ["excess"])
    figure.savefig(BytesIO(), dpi=20)
    low, high = figure.axes[0].get_ylim()
    assert low < value < high or not np.isfinite(value)


@pytest.mark.parametrize("first", [1, 2, 3, 4, 6, 12])
def test_twelve_groups_all_look_different(first):
    names = [f"a={i} b={j}" for i in range(first) for j in range(12 // first)]
    assert len(set(group_styles(names).values())) == 12
