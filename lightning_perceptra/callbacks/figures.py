"""The figures of a trained population."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from lightning_perceptra.configured import Configured
from lightning_perceptra.data.synthetic import RadialBump
from lightning_perceptra.io.presets import Config
from lightning_perceptra.lightning_api import Callback, Trainer
from lightning_perceptra.metrics.columns import main_columns
from lightning_perceptra.modules.base import PopulationModule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lightning_perceptra.plots.neurons import Animation


Homes = Sequence[tuple[PopulationModule, int]]  # a module and a number in it, for each member


def run_figures(
    members: Homes, results: Any, history: Any, metrics: Sequence[str] | None = None
) -> dict[str, "Figure"]:
    """The figures of `members`, which are the rows of `results` and have one sample."""
    from lightning_perceptra.plots.population import population_figures

    module = members[0][0]
    draws, context = module.recorder.draws, module.recorder.context
    assert draws is not None
    results, note = results.assign(member=range(len(results))), ""
    if len(draws) > 1:
        seed = module.population.seeds[0]
        results, note = (
            results[results["seed"] == seed],
            f"Only seed {seed} and its sample are shown.",
        )
    data, references = draws.each[0], [m.recorder.context for m, _ in members]
    # The exact bump is shown only if it is the optimum of every member's model.
    applies = all(own.profile and own.activation.slope is not None for own in references)
    figures = population_figures(
        lambda row: members[row][0].networks(members[row][1]).fold_scaling(),
        results,
        data.train.x,
        context.samples["train"][1],
        history=history,
        radial=isinstance(data, RadialBump),
        profile=context.profile if applies else None,
        k=data.sawtooth_order,
        names=_axis_names(module),
        classes=draws.inputs.classes,
        note=note,
        metrics=metrics,
    )
    return figures | _paths(members, results)


def sweep_figures(
    results: Any, labels: Sequence[Config], metrics: Sequence[str] | None = None
) -> dict[str, "Figure"]:
    """The figures of a numeric grid. `labels` has each member's place on its axes."""
    from lightning_perceptra.plots import history, sweep

    names = metrics or history.fitting(main_columns(results), results)
    return sweep.sweep_figures(results, pd.DataFrame(labels), names)


def animation(module: PopulationModule, index: int) -> "Animation":
    """Of one member's snapshots."""
    from lightning_perceptra.plots.neurons import Animation

    (steps, networks), contexts = module.snapshots(index), module.recorder.contexts
    context = contexts[index % len(contexts)]
    x, y = context.data.train.x, context.samples["train"][1]
    return Animation(steps, networks, x, y, _axis_names(module))


def _axis_names(module: PopulationModule) -> tuple[str, ...]:
    """Of the first two inputs, and of the target."""
    facts = module.data.describe()
    inputs = facts.get("inputs") or ["x"] * (module.state.inputs.dim == 1) or ["x₁", "x₂"]
    return *inputs[:2], facts.get("target", "y")


def _paths(members: Homes, results: Any) -> dict[str, "Figure"]:
    from lightning_perceptra.plots.neurons import paths_figure
    from lightning_perceptra.plots.sheet import spread

    first = results[results["status"] == "ok"].drop_duplicates("group").set_index("group")
    homes = {group: members[row] for group, row in first["member"].items()}
    kept = {
        g: (m, index) for g, (m, index) in homes.items() if index in m.history.snapshots.members
    }
    groups, note = spread(list(kept))
    paths = {
        f"{g} seed={first['seed'][g]}".removeprefix("all "): kept[g][0].snapshots(kept[g][1])[1]
        for g in groups
    }
    return {"paths": paths_figure(paths, note)} if paths else {}


@contextmanager
def only_warning() -> Iterator[None]:
    """A failure to draw is a warning, since the numbers are safe by then."""
    try:
        with warnings.catch_warnings(action="ignore"):  # such as glyphs that the font lacks
            yield
    except Exception as error:
        print(f"Warning: not all figures were drawn ({error}).", file=sys.stderr)


class RunFigures(Configured, Callback):
    """Saves the figures as PNG files when `fit` ends. List it after `RunFolder`.

    Args:
        path: The folder.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.files: list[Path] = []

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self.draw(pl_module)

    def draw(self, module: PopulationModule) -> None:
        """Save the figures, and with snapshots of one or two inputs, the first member's film."""
        from lightning_perceptra.plots.style import save

        self.files, population = [], module.population
        with only_warning():
            members, results = [(module, k) for k in range(len(population))], module.results()
            figures = run_figures(members, results, module.history_table())
            for name, figure in (figures | sweep_figures(results, module.labels())).items():
                save(figure, self.path / name, ("png",))
                self.files.append(self.path / f"{name}.png")
            if module.history.snapshots.members and module.state.inputs.dim <= 2:
                animation(module, 0).save(self.path / "training.gif")
