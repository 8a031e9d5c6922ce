"""The LightningModule that trains a population."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from lightning_perceptra.arrays import Array, Indices
from lightning_perceptra.configured import Configured, short_repr
from lightning_perceptra.data.base import SampleData
from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.errors import PerceptraError, check_count
from lightning_perceptra.io.checkpoints import own_section, read_checkpoint
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.io.training_data import TrainingData
from lightning_perceptra.lightning_api import Callback, LightningModule
from lightning_perceptra.metrics.catalogue import CATALOGUE
from lightning_perceptra.metrics.dynamics import lazy_outputs
from lightning_perceptra.metrics.population import slabs
from lightning_perceptra.modules.components import Components
from lightning_perceptra.modules.driver import EvaluationCallback, StageCallback
from lightning_perceptra.modules.fit import FitCallback
from lightning_perceptra.modules.history import History
from lightning_perceptra.modules.population import Population
from lightning_perceptra.modules.recorder import Recorder
from lightning_perceptra.modules.snapshots import Trajectory
from lightning_perceptra.modules.state import Progress, TrainingState
from lightning_perceptra.modules.sweeps import expand
from lightning_perceptra.networks.layers import as_module
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.runtime.checkpoint_io import plain
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.runtime.refusals import check_module
from lightning_perceptra.solvers.blas import one_blas_thread
from lightning_perceptra.theory.deep import ACTIVATIONS, DeepNetwork


class PopulationModule(Configured, LightningModule):
    """Trains a population of networks on (1/n) Σ ℓ(f(x_i), y_i) + λ · weight_norm.

    It composes who is in the `population`, their training `state` and the `recorder` of their
    measurements. While a Trainer runs it, a `StageCallback` joins those to the Trainer.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        activation: relu, leaky_relu, tanh, erf, softplus or gelu; or a function of z, or its import
            path. Parameters go in brackets: leaky_relu(slope=0.1), softplus(beta=5).
        loss: squared, logistic, hinge, exponential or huber(delta=1); or a function of the output
            and the target, or its import path.
        output_bias: Whether there is a c.
        skip: Whether there is a term v·x. It starts at 0, is not penalised, and needs depth 1.
        optimizer: sgd, momentum, adam, adamw, neuron_adam or lbfgs; or the import path of an
            update rule or of a `torch.optim` class.
        lr: The learning rate. By default 0.01 for sgd and momentum, 0.001 for other rules, and
            the class's own for `torch.optim`.
        schedule: constant, step or cosine. Or a function from the updates made to the factor on
            lr, which can also ask for `horizon`; or its import path.
        horizon: The update at which the cosine reaches 0. By default the first fit's last.
        milestones: The updates after which the step schedule multiplies lr by `gamma`.
        gamma: That factor.
        momentum: By default 0.9, or the class's own.
        betas: By default 0.9 and 0.999, or the class's own.
        eps: By default 1e-8, or the class's own.
        weight_decay: λ. It is in the gradient, unless the optimizer decouples it, as adamw does.
        init: xavier, he, normal, pytorch, data_dependent, sawtooth or representation; or an import
            path. balanced and paired rearrange xavier's draw, or another's, as in paired(he).
        gain: Multiplies what `init` draws. A list has a number for each layer, inputs first.
        bias: random keeps the biases that `init` draws, and zero sets them to 0. With none
            there are no hidden biases.
        perturbation: The standard deviation of noise added to every initial parameter.
        options: Further settings of the rule or the `torch.optim` class.
        seeds: A count, or a list. A seed fixes a member's initial draw and its batches.
        grid: Lists of values, by setting. Those from `optimizer` to `options` can differ between
            members, and the population is every variant at every grid point with every seed.
        variants: Changes to those settings, by name.
        parametrization: plain, or mean_field for f = c + (1/m) Σ a σ(w·x + b). Weights and norms
            are always reported in the plain form.
        penalize_biases: Apply the weight decay to hidden biases too.
        freeze: hidden, outer, or a list of layer numbers from 1.
        precision: float64 or float32; or tf32, which is float32 with a GPU's rounded matrix
            products. Measurements are always in float64.
        backend: auto, fused (CPU), triton or graphs (CUDA), or batched (either).
        threads: CPU threads for training and measuring. By default as many as PyTorch uses.
    """

    weights: nn.Parameter
    steps: torch.Tensor
    diverged: torch.Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.plugins = Plugins()
        # Not `save_hyperparameters`, which would look at the callers' raw arguments.
        self.hparams.update(named := self.plugins.name(settings))
        self._hparams_initial, self._log_hyperparams = copy.deepcopy(self.hparams), True
        for name in (name for name, value in named.items() if repr(plain(value)) != repr(value)):
            raise PerceptraError(
                f"{name} is {named[name]!r}: give numbers, text, lists or mappings."
            )
        self.population = Population.of(named)
        biases = self.population.groups[0].settings.bias != "none"
        self.state = TrainingState(self, named, biases, self.plugins)
        self.recorder = Recorder(self.state, self.population)
        self.driver: StageCallback | None = None
        self.evaluation: dict[str, Array] = {}  # what was measured in the latest validate or test
        members = len(self.population)
        self.weights = nn.Parameter(torch.empty(members, 1, dtype=self.state.dtype))
        self.register_buffer("steps", torch.zeros(members, dtype=torch.int64))
        self.register_buffer("diverged", torch.zeros(members, dtype=torch.bool))

    def __repr__(self) -> str:
        settings = {k: v for k, v in self.hparams.items() if (k, v) != ("depth", 1)}
        return f"{short_repr(self, settings)} after {self.progress.updates:,} updates"

    __str__ = __repr__

    def __getstate__(self) -> dict[str, Any]:
        self.recorder.complete_pending()
        return super().__getstate__() | {"driver": None}

    @property
    def components(self) -> Components:
        return Components(self.population, self.state, self.recorder, self.plugins)

    @property
    def progress(self) -> Progress:
        return self.state.progress

    @property
    def history(self) -> History:
        return self.recorder.history

    @property
    def data(self) -> SampleData:
        """The training data. Your own loaders have been read into a DataModule of this package."""
        if self.recorder.data is None:
            raise PerceptraError("The population has no data: fit, or call results(data).")
        return self.recorder.data

    @property
    def training_data(self) -> TrainingData:
        """What the population records about its training data: columns, scaling and split."""
        return TrainingData(self.state.inputs, self.state.summary, self.population.seeds)

    def results(self, data: SampleData | None = None) -> pd.DataFrame:
        """A row per member: its settings, its status, and its measurements as it is now.

        Args:
            data: The training data. Needed only for a checkpoint from the middle of a run.
        """
        members = self.members()
        if data is not None and data is not self.recorder.data and self.state.summary:
            data = data.restore_split(self.state.summary)
            draws = SeedDatasets(data, self.population.seeds, self.state.model.loss)
            self.state.bind_dataset(
                draws, self.state.summary.settings.get("gradient_clip_val"), True
            )
            self.recorder.attach(draws, Ranks())
        return pd.concat(
            [members, self.recorder.results(isinstance(self.driver, FitCallback))], axis=1
        )

    def withheld(self) -> dict[str, str]:
        """Why some of the results' measurements are missing or empty, by name."""
        self.recorder.complete_pending()
        return dict(self.progress.withheld)

    def members(self) -> pd.DataFrame:
        """A row per member, with its seed and settings."""
        if self.progress.groups is None:
            raise PerceptraError("The population has not been set up yet: fit it first.")
        return self.population.table(self.progress.groups)

    def labels(self) -> list[dict[str, Any]]:
        """Each member's variant, and its place on each axis of the grid."""
        points = expand(self.hparams["grid"], self.hparams["variants"], len(self.population))
        return [point.labels for point in points for _ in self.population.seeds]

    def history_table(self) -> pd.DataFrame:
        """A row per member at each update where anything was recorded."""
        return self.history.table(self.members()[["member", "seed", "group"]])

    def member(self, index: int) -> Any:
        """A copy of one member as a plain PyTorch module, with the parameters that its model has.

        It is Sequential(Linear, σ, Linear, ...). With a skip, that is its attribute `layers`.
        """
        index = check_count("member", index, -len(self.population), len(self.population) - 1)
        state = self.state
        return as_module(state.architecture, state.weights[index], state.inputs.of_members(index))

    def networks(self, members: Any = slice(None)) -> DeepNetwork:
        """A copy of all members, or some, as float64 arrays that can be called on your inputs."""
        shape, chosen = self.state.architecture, self.state.weights[members]
        trained = shape.networks(chosen.cpu().numpy().astype(np.float64))
        numbers = np.arange(len(self.population))[members]
        return replace(trained, inputs=self.state.inputs.of_members(numbers))

    def snapshots(self, index: int) -> Trajectory:
        """One member at the updates where a `SnapshotMonitor` kept it, until it diverged."""
        index = range(count := len(self.population))[
            check_count("member", index, -count, count - 1)
        ]
        kept, state = self.history.snapshots, self.state
        if index not in kept.members:
            raise PerceptraError(
                f"Member {index} has no snapshots: train with a SnapshotMonitor that has its seed."
            )
        end = max(1, int(self.steps[index]) + (not self.recorder.stopped[index]))
        steps = [step for step in sorted(kept.weights) if step < end]
        flat = np.array([kept.weights[step][kept.members.index(index)] for step in steps])
        networks = state.architecture.networks(flat.reshape(-1, state.architecture.size))
        return Trajectory(np.array(steps), replace(networks, inputs=state.inputs.of_members(index)))

    def lazy_predictions(self, x: Any, members: Any = slice(None)) -> Array:
        """What each member's first tangent kernel predicts, [members, n].

        That is f₀(x) + K₀(x, X) K₀(X, X)⁻¹ (y − f₀(X)), where lazy training ends. It is NaN for a
        member with weight decay. It needs a `TangentKernelMonitor` in the run.

        Args:
            x: As for `forward`.
            members: The numbers of some, in place of all.
        """
        contexts, member_metadata, inputs = (
            self.recorder.contexts,
            self.recorder.member_metadata,
            self.state.inputs,
        )
        if reason := CATALOGUE["lazy_gap"].find_unmet_precondition(member_metadata):
            raise PerceptraError(f"The tangent kernel's prediction {reason}.")
        points = [inputs[k](x) for k in range(len(contexts))]
        return lazy_outputs(
            contexts, points, member_metadata.rows[members], member_metadata.decay == 0
        )

    def forward(self, x: Any) -> torch.Tensor:
        """Every member's outputs [members, n], in float64. They are NaN if it diverged.

        Args:
            x: Inputs [n, d] as in the training data; or a DataFrame or a file with their columns.
        """
        outputs = torch.from_numpy(self.outputs(x, np.arange(len(self.population))))
        return outputs.to(x.device if isinstance(x, torch.Tensor) else "cpu")

    def outputs(self, x: Any, members: Indices) -> Array:
        """The rows of `forward` for the members with these numbers."""
        inputs, shape = self.state.inputs, self.state.architecture
        points = inputs.select_columns(x)
        outputs = np.empty((len(members), len(points)))
        # So few that a member's points are split into blocks as they would be without the others.
        most = max(1, ACTIVATIONS // (max(1, len(points)) * (shape.width * shape.depth + 1)))
        parts = slabs(shape, len(members), -(-len(members) // most) or 1)

        @np.errstate(all="ignore")
        def fill(part: slice) -> None:
            outputs[part] = self.networks(members[part])(points)

        with one_blas_thread(), ThreadPoolExecutor(self.state.threads) as pool:
            list(pool.map(fill, parts))
        outputs[self.recorder.stopped[members]] = np.nan
        return outputs

    def losses(self, x: Any, y: Any) -> Array:
        """Each member's (1/n) Σ ℓ(f(x_i), y_i), computed in float64. NaN if it diverged."""
        return self.recorder.scores([Sample(x, y)], "test", Ranks())["test_loss"]

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, **changes: Any
    ) -> Self:
        """The population in a checkpoint. Only tensors and plain values are read from it."""
        checkpoint = read_checkpoint(checkpoint_path)
        for option in ("weights_only", "strict"):
            changes.pop(option, None)
        module = cls(**cls._constructor_arguments(own_section(checkpoint)["settings"] | changes))
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module

    @classmethod
    def _constructor_arguments(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    def population_checkpoint(self) -> dict[str, Any]:
        """The population's own part of a checkpoint."""
        self.recorder.complete_pending()
        section = self.state.save() | {"seeds": list(self.population.seeds)}
        tensors = {"weights": self.state.weights, "steps": self.steps, "diverged": self.diverged}
        return {"perceptra": section | self.recorder.saved(), "state_dict": tensors}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = self.driver.checkpoint() if self.driver else self.population_checkpoint()
        checkpoint["state_dict"].update(own.pop("state_dict"))
        checkpoint.update(own)
        for key in checkpoint.keys() & {"datamodule_hyper_parameters", "hyper_parameters"}:
            checkpoint[key] = plain(checkpoint[key])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = own_section(checkpoint)
        self.state.load(saved, self._trainer.strategy.root_device if self._trainer else self.device)
        self.weights.data.copy_(checkpoint["state_dict"]["weights"])
        history = History(saved["history"], saved.get("snapshots"))
        self.recorder.restore(history, self.state.checksum())
        checkpoint.pop("loops", None)  # the Trainer's counters follow `progress.updates`

    def configure_callbacks(self) -> list[Callback]:
        self.driver = (FitCallback if self.trainer.state.fn == "fit" else EvaluationCallback)(self)
        return [self.driver]

    def setup(self, stage: str) -> None:
        self._driver().prepare()

    def configure_optimizers(self) -> Any:
        return self._driver().optimizers()

    def training_step(self, batch: Any, batch_idx: int = 0) -> dict[str, torch.Tensor]:
        """One chunk of updates. `loss` is the members' median on the last batch."""
        return {"loss": self._driver().advance()}

    def validation_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._driver().evaluate("val")

    def test_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._driver().evaluate("test")

    def predict_step(self, batch: Any, batch_idx: int = 0) -> torch.Tensor:
        """The outputs [members, n]."""
        x = batch[0] if isinstance(batch, list | tuple) else batch
        return (
            self.driver.predict(x)
            if isinstance(self.driver, EvaluationCallback)
            else self.forward(x)
        )

    def _driver(self) -> Any:
        if self.driver is None:
            check_module(self)
            raise PerceptraError("A population's steps are for a Trainer to call: use Trainer.fit.")
        return self.driver
