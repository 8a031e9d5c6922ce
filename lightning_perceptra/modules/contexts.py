"""Builds the contexts in which a population's members are measured."""

from dataclasses import replace

import torch

from lightning_perceptra.data.draws import SeedDatasets
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.metrics.members import Context, Parameters, model_of
from lightning_perceptra.modules.state import TrainingState
from lightning_perceptra.theory.sawtooth import sawtooth_function


def create_contexts(state: TrainingState, draws: SeedDatasets) -> list[Context]:
    """Create a context for each draw of the data. They share their budget and their parameters."""
    data, architecture, loss = draws.data, state.architecture, state.model.loss
    # On the host, because a thread that measures during training must not use the GPU.
    problem = replace(state.problem(draws.samples[0]["train"]), device=torch.device("cpu"))
    is_line = architecture.dim == 1
    has_profile = not loss.classifies and architecture.hidden_biases
    common = Context(
        architecture.dim,
        architecture.depth,
        data.run_inputs(data.train.x),
        **model_of(architecture, loss, state.settings["penalize_biases"], state.frozen),
        profile=data.radial_profile() if has_profile else None,
        target=sawtooth_function(data.sawtooth_order) if data.sawtooth_order and is_line else None,
        parameters=Parameters(architecture, problem.trait_vectors),
    )
    contexts = []
    for index, (draw, samples) in enumerate(zip(draws.each, draws.samples, strict=True)):
        if (clean_targets := draw.clean_targets()) is not None:
            samples = samples | {
                "clean": draws.transform(Sample(draw.test.x, clean_targets), index)
            }
        inputs = draws.inputs[index]
        context = replace(
            common,
            x=samples["train"].x,
            samples={name: sample for name, sample in samples.items() if len(sample.y)},
            data=draw,
            inputs=inputs,
            centre=inputs([data.mirror]).item() if is_line and data.mirror is not None else 0.0,
            extent=common.reach,
        )
        contexts.append(context)
    return contexts
