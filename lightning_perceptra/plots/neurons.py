"""Where the first layer's neurons go: their paths, and an animation beside the function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation, writers
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lightning_perceptra.arrays import Array
from lightning_perceptra.errors import PerceptraError, check_choice
from lightning_perceptra.io.files import open_atomic
from lightning_perceptra.plots.panels import limits, thin
from lightning_perceptra.plots.plane import Plane, mark_points
from lightning_perceptra.plots.sheet import evenly, sheet
from lightning_perceptra.plots.solution import dot_size
from lightning_perceptra.plots.style import PALETTE, REFERENCE, literal, panels
from lightning_perceptra.theory.deep import DeepNetwork

MAX_NEURONS = 300
MAX_FRAMES = 120
_WRITERS = {".gif": "pillow", ".mp4": "ffmpeg"}


class Neurons:
    """The first layer of one network at T times, in a plane: (w, b) with one input, w with two,
    and otherwise the two directions along which the last weights are largest.

    Attributes:
        points: [T, neurons, 2], for at most `MAX_NEURONS` evenly spread ones.
        sizes: Each one's length times that of its outgoing weights, [T, neurons].
        colours: By the sign of the outer weight, if there is one hidden layer, [T, neurons].
    """

    def __init__(self, networks: DeepNetwork) -> None:
        w, b, out = networks.weights[0], networks.biases[0], networks.weights[1]
        self.names, points = ("w₁", "w₂"), w
        if networks.dim == 1:
            self.names, points = ("w", "b"), np.stack([w[..., 0], b], axis=-1)
        elif networks.dim > 2:
            self.names = "first principal direction of w", "second"
            points = w @ np.linalg.eigh(w[-1].T @ w[-1]).eigenvectors[:, :-3:-1]
        shown = evenly(w.shape[1], MAX_NEURONS)
        self.points = points[:, shown]
        self.sizes = (np.hypot(np.linalg.norm(w, axis=-1), b) * np.linalg.norm(out, axis=1))[
            :, shown
        ]
        signed = np.where(out[:, 0, shown] < 0, PALETTE[0], PALETTE[2])
        self.colours = signed if len(networks.widths) == 1 else np.full(signed.shape, PALETTE[1])
        self.note = " Orange: a > 0. Blue: a < 0." * (len(networks.widths) == 1)
        self.note += f" {len(shown)} of {w.shape[1]:,} neurons are shown." * (
            len(shown) < w.shape[1]
        )

    def frame(self, axis: Any) -> None:
        """Label the axis, and fit it to the whole of the paths."""
        axis.update_datalim(np.vstack([self.points.reshape(-1, 2), [0, 0]]))
        axis.autoscale_view()
        axis.set(xlabel=self.names[0], ylabel=self.names[1])
        for line in (axis.axhline, axis.axvline):
            line(0, color="0.88", linewidth=0.6, zorder=0)

    def draw(self, axis: Any, time: int) -> list[Any]:
        """The paths up to snapshot number `time`, and a dot where each is then."""
        paths, colours = self.points[: time + 1].swapaxes(0, 1), self.colours[time]
        lines = LineCollection(list(paths), colors=colours, linewidths=0.6, alpha=0.45)
        areas = 2 + 30 * self.sizes[time] / (self.sizes.max() or 1)
        dots = axis.scatter(*self.points[time].T, areas, colours, linewidths=0, zorder=3)
        return [axis.add_collection(lines, autolim=False), dots]


def paths_figure(members: Mapping[str, DeepNetwork], note: str = "") -> Figure:
    """A panel for each title, with the paths of a member's snapshots [T, ...]."""
    neurons = list(map(Neurons, members.values()))
    note += " Dots are the last snapshot, with area growing with the neuron's size."
    figure, axes = sheet(list(members), "", "", note + neurons[0].note, shared=False)
    figure.set_figheight(1.3 * figure.get_figheight())
    for axis, own in zip(axes, neurons, strict=True):
        axis.xaxis.set_visible(True)
        own.frame(axis)
        own.draw(axis, len(own.points) - 1)
    return figure


class Animation(FuncAnimation):
    """A member's function and its neurons over training. Jupyter plays it.

    Args:
        steps: The update numbers, [T]. At most 120 of them become frames.
        networks: The member after each, with one or two inputs.
        x: The training inputs, [n, d].
        y: The targets, [n].
        names: Of the inputs, and lastly of the target.
    """

    def __init__(
        self, steps: Array, networks: DeepNetwork, x: Array, y: Array, names: Sequence[str]
    ) -> None:
        self._draw_was_started = True  # or Matplotlib warns of one that is dropped unseen
        if networks.dim > 2:
            raise PerceptraError(
                f"An animation needs one or two inputs, and there are {networks.dim}: plot `paths`."
            )
        figure, ((left, right),) = panels(1, 2)
        neurons, shown, drawn = Neurons(networks), thin(len(y))[0], list[Any]()
        times = evenly(len(steps), MAX_FRAMES).tolist()
        draw = (_curve if networks.dim == 1 else _contours)(left, networks, x, y, shown)
        left.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
        neurons.frame(right)
        right.set_title(neurons.note.strip(), fontsize=8, color="0.35")
        title = left.set_title(" ", fontsize=10)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # so that the panels stand still

        def show(time: int) -> list[Any]:
            while drawn:
                drawn.pop().remove()
            title.set_text(f"after {steps[time]:,} updates")
            drawn.extend([draw(time), *neurons.draw(right, time)])
            return drawn

        super().__init__(figure, show, times, interval=100)
        self._draw_was_started = True

    def save(self, filename: str | Path, *args: Any, **options: Any) -> None:
        """Write a .gif, or with FFmpeg installed an .mp4. The options are Matplotlib's."""
        if not args and "writer" not in options:
            options["writer"] = _WRITERS[check_choice("suffix", Path(filename).suffix, _WRITERS)]
            if not writers.is_available(options["writer"]):
                raise PerceptraError("An .mp4 needs FFmpeg: install it, or save a .gif.")
        with TemporaryDirectory() as folder, open_atomic(filename) as file:
            super().save(draft := Path(folder, Path(filename).name), *args, **options)
            file.write(draft.read_bytes())

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def _curve(axis: Any, networks: DeepNetwork, x: Array, y: Array, shown: Any) -> Any:
    margin = 0.15 * np.ptp(x) or 1.0
    grid = np.linspace(x.min() - margin, x.max() + margin, 400)
    axis.scatter(x[shown], y[shown], dot_size(len(shown)), REFERENCE, linewidths=0, zorder=3)
    axis.set(xlim=grid[[0, -1]], ylim=limits([networks[0](grid), networks[-1](grid)], y))
    return lambda time: axis.plot(grid, networks[time](grid), color=PALETTE[0])[0]


def _contours(axis: Any, networks: DeepNetwork, x: Array, y: Array, shown: Any) -> Any:
    plane = Plane(x)
    mark_points(axis, x[shown], y[shown], first := plane.fill(axis, plane.values(networks[0]), y))
    axis.figure.colorbar(first, label="f")
    first.set_visible(False)
    return lambda time: plane.fill(axis, plane.values(networks[time]), y)
