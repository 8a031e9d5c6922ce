"""The measurements of results.csv, for a network that was trained anywhere."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_perceptra.arrays import as_points
from lightning_perceptra.errors import PerceptraError, check_flag, check_number
from lightning_perceptra.io.data_summary import Sample
from lightning_perceptra.io.inputs import two_classes
from lightning_perceptra.io.tables import check_samples
from lightning_perceptra.metrics.audit_sources import AuditSource, Weights, read_networks
from lightning_perceptra.metrics.catalogue import (
    AUDITED,
    CLASSES,
    INTERVALS,
    PIECES,
    count_problems,
    in_place_of,
)
from lightning_perceptra.metrics.measurement import Measurement
from lightning_perceptra.metrics.members import Context, MetricInputs
from lightning_perceptra.metrics.optima import Budget
from lightning_perceptra.plugins import NameOrFunction

MEASUREMENTS = tuple(entry.name for entry in AUDITED if entry not in CLASSES)
TIME_LIMIT = 60.0
_LABELS = ("member", "seed", "group", "optimizer")


def audit(
    weights: Weights,
    x: Any = None,
    y: Any = None,
    weight_decay: float | None = None,
    *,
    member: int | None = None,
    time_limit: float = TIME_LIMIT,
    intervals: bool = False,
    activation: NameOrFunction | None = None,
    loss: NameOrFunction | None = None,
    bias: str | None = None,
    output_bias: bool | None = None,
    skip: bool | None = None,
    penalize_biases: bool | None = None,
    factor: str | float | None = None,
) -> dict[str, Any] | list[dict[str, Any]]:
    """Measure a network against the least norm and the least objective.

    The settings from `activation` on describe the model, as in `PerceptronModule`. By default they
    are what the weights show, or else the module's defaults.

    Args:
        weights: A module (a population too), a state_dict, a checkpoint, arrays (W, b, a) or a
            mapping of those names, or the path of a file.
        x: The inputs, [n, d] or [n]. A run that was standardised applies its own scaling, and
            finds its columns in a DataFrame by name. Of a run's own table, only the training rows
            are used.
        y: The targets, [n].
        weight_decay: λ. By default a member's own, and 0 for any other network.
        member: One member of a population. By default, all.
        time_limit: Seconds for all the optima together.
        intervals: Spend that time also where no certificate is likely, and add NAME_low and
            NAME_high for optimality_gap, excess and margin_gap.
        activation: σ.
        loss: ℓ.
        bias: none, if the model has no hidden biases.
        output_bias: Whether it has a c.
        skip: Whether it has a term v·x.
        penalize_biases: Whether the weight decay applies to the hidden biases.
        factor: On the sum over the neurons: "1/m", "1/sqrt(m)" or a number.

    Returns:
        A dict for one network, and a list of them for several. Every name in `MEASUREMENTS` is a
        key. One that does not apply or is not certified is None, and `withheld` has the reason.
        On two classes there are also error_rate, margin and margin_gap. `assumed` has each setting
        that neither the weights nor the arguments give, with the value that was used.

    Raises:
        PerceptraError: If the weights or the data cannot be read, or contradict a setting.
    """
    model: Any = {"activation": activation, "loss": loss, "bias": bias, "output_bias": output_bias}
    model |= {"skip": skip, "penalize_biases": penalize_biases, "factor": factor}
    budget = Budget(check_number("time_limit", time_limit, 0), check_flag("intervals", intervals))
    source = read_networks(weights, member, **model)
    if "activation" in source.assumed:
        warnings.warn(
            "The weights do not record their activation, so relu is assumed. Pass `activation`.",
            stacklevel=2,
        )
    source, samples = select_samples(source, x, y)
    rows = measure(source, samples, weight_decay, budget)
    return rows[0] if len(rows) == 1 else rows


def select_samples(source: AuditSource, x: Any, y: Any) -> tuple[AuditSource, list[Sample]]:
    """Select the rows on which to measure, which of a run's own table are its training rows.

    Returns:
        `source`, with the classes of `y` if it needs some and records none; and the samples, in the
        user's units. There is none without `x`, and one for each seed if the seeds' rows differ.
        Without `y`, the targets are empty.
    """
    if x is None:
        if y is not None:
            raise PerceptraError("There are targets y and no inputs: give x too.")
        return source, []
    inputs, split = source.training_data.inputs, source.training_data.split
    if not inputs.names and (column_count := as_points(x).shape[1]) != inputs.dim:
        raise PerceptraError(
            f"The network takes {inputs.dim} inputs and the data has {column_count}: give x as "
            "[n, d]."
        )
    points = inputs.select_columns(x)
    if y is None:
        if split and split.has_held_out_rows and len(points) == split.row_count:
            raise PerceptraError(
                f"x has the {len(points):,} rows of the run's table, which includes held-out rows: "
                "give y too, so that the training rows can be recognised."
            )
        return source, [Sample(check_samples(points, np.zeros(len(points)))[0], np.empty(0))]
    if source.model["loss"].classifies and not inputs.classes:
        inputs = replace(inputs, classes=two_classes(y))
        source = source.with_inputs(inputs)
    table = Sample(*check_samples(points, y, labels=bool(inputs.classes)))
    return source, source.training_data.select_samples("audit", table, split)


def measure(
    source: AuditSource, samples: list[Sample], weight_decay: float | None, budget: Budget
) -> list[dict[str, Any]]:
    """Return a row of `audit` for each network, on the `samples` from `select_samples`."""
    assumed = dict(source.assumed)
    if weight_decay is not None:
        decays = [check_number("weight_decay", weight_decay, 0)] * len(source.member_settings)
    else:
        decays = [settings.get("weight_decay", 0.0) for settings in source.member_settings]
        if not source.is_described:
            assumed["weight_decay"] = 0.0
    decoupled = [settings.get("decoupled", False) for settings in source.member_settings]
    contexts = _create_contexts(source, samples, budget)
    draw_count = len(set(map(id, contexts)))
    budget.problems = sum(count_problems(MetricInputs(contexts[0], decays, decoupled), draw_count))

    rows = []
    for index, (settings, context) in enumerate(zip(source.member_settings, contexts, strict=True)):
        network = source.networks[[index]]
        is_finite = all(np.isfinite(array).all() for array in (*network.weights, *network.biases))
        is_ok = is_finite and not settings.get("diverged")
        row: dict[str, Any] = {key: settings[key] for key in _LABELS if key in settings}
        row |= {
            "status": "ok" if is_ok else "diverged",
            "n": None if context.x is None else len(context.x),
            "dim": network.dim,
            "widths": list(network.widths),
            "weight_decay": decays[index],
            "activation": context.activation.name,
            "loss": context.loss.name,
        }
        if classes := source.training_data.inputs.classes:
            row["classes"] = classes
        member = MetricInputs.of(network, context, decays[index], decoupled[index])
        rows.append(row | _measure_member(member, is_ok) | {"assumed": assumed})
    return rows


def _create_contexts(source: AuditSource, samples: list[Sample], budget: Budget) -> list[Context]:
    """Return each network's context. Networks with the same rows and scaling share one."""
    networks = source.networks
    base = Context(networks.dim, len(networks.widths), probes=None, budget=budget, **source.model)
    if not samples:
        return [base] * len(source.draw_indices)
    differs_by_draw = len(samples) > 1 or source.training_data.inputs.varies
    keys = source.draw_indices if differs_by_draw else [0] * len(source.draw_indices)
    contexts: dict[int, Context] = {}
    for index, key in enumerate(keys):
        if key not in contexts:
            inputs, sample = source.get_inputs(index), samples[key % len(samples)]
            x = inputs(sample.x)
            labelled = {"train": (x, inputs.targets(sample.y))} if len(sample.y) else {}
            contexts[key] = replace(base, x=x, samples=labelled)
    return [contexts[key] for key in keys]


def _measure_member(member: MetricInputs, is_ok: bool) -> dict[str, Any]:
    """Return each measurement's value or None, and under `withheld` the reason for each None."""
    context = member.context
    entries = [in_place_of(e, member) for e in AUDITED if e not in CLASSES or context.has_classes]
    values = {e.name: _value(e, member) if is_ok else "the network diverged" for e in entries}
    if is_ok and context.budget.everywhere:
        for entry in INTERVALS:
            values |= {name: float(v[0]) for name, v in entry.of(member).items() if v[0] == v[0]}
    withheld = {name: value for name, value in values.items() if isinstance(value, str)}
    return values | dict.fromkeys(withheld) | {"withheld": withheld}


def _value(entry: Measurement, member: MetricInputs) -> float | str:
    """The number, or the reason that there is none."""
    value = float(entry.of(member).get(entry.name, [np.nan])[0])
    if np.isfinite(value):
        return int(value) if entry is PIECES else value
    return entry.find_unmet_precondition(member) or member.reasons.get(0, entry.undefined)
